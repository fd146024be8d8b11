"""Importing definitions: what exports hold, where they go, and what a crash or a busy vhost does to an import."""

import json
import os
import subprocess
import time

import pytest
from amqp_helpers import Client, Wire, method
from node import wait_for
from pika import spec

pytestmark = pytest.mark.beyond
QUEUE = {"durable": True, "auto_delete": False, "arguments": {}}


def binding(vhost, source, queue):
    ends = {"source": source, "destination": queue, "destination_type": "queue"}
    return {"vhost": vhost, **ends, "routing_key": "#", "arguments": {}}


def listed(node, *words):
    return node.ctl("-s", *words).stdout.splitlines()


@pytest.mark.parametrize("source", ["amq.rabbitmq.log", "amq.rabbitmq.event"])
def test_a_binding_from_one_of_rabbitmqs_own_exchanges_is_left_out(node, mq, source):
    queue = mq.name("audit")
    mq.queues.add(queue)
    document = {"queues": [{**QUEUE, "vhost": "/", "name": queue}], "bindings": [binding("/", source, queue)]}
    assert source in node.ctl("import_definitions", stdin=json.dumps(document)).stderr
    assert mq.exists(queue)


def test_one_vhosts_export_goes_into_the_vhost_named(own_node):
    node = own_node()
    node.ctl("add_vhost", "v")
    one = json.dumps({"queues": [{**QUEUE, "name": "q"}]})
    assert "names no vhost" in node.ctl("import_definitions", stdin=one, code=69).stderr
    node.ctl("import_definitions", "-p", "v", stdin=one)

    placed = json.dumps({"queues": [{**QUEUE, "name": "r", "vhost": "/"}]})
    assert "'v' was not used" in node.ctl("import_definitions", "-p", "v", stdin=placed).stderr
    assert [listed(node, "list_queues", "-p", vhost, "name") for vhost in ("v", "/")] == [["q"], ["r"]]


def start_large_import(node, count):
    """Adds a user, a vhost, and `count` bound queues to both that vhost and `/`."""
    places = [(vhost, f"q{n}") for vhost in ("/", "new") for n in range(count)]
    document = {
        "users": [{"name": "ada", "password": "secret"}],
        "vhosts": [{"name": "new"}],
        "queues": [{**QUEUE, "vhost": vhost, "name": name} for vhost, name in places],
        "bindings": [binding(vhost, "amq.topic", name) for vhost, name in places],
    }
    (node.dir / "import.json").write_text(json.dumps(document))
    command = node.ctl_command("import_definitions", node.dir / "import.json")
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def test_a_kill_as_soon_as_an_imported_queue_confirms_loses_neither_the_message_nor_any_of_the_import(own_node):
    node, count = own_node(), 5000
    mq = Client(node)
    with start_large_import(node, count):
        wait_for(lambda: mq.offer("q0", "first", delivery_mode=2) == "ack", 120)
        node.kill()
    node.resume()
    assert Client(node).bodies("q0") == ["first"]
    assert [len(listed(node, "list_bindings", "-p", vhost)) for vhost in ("/", "new")] == [2 * count] * 2
    node.ctl("authenticate_user", "ada", "secret")


def test_a_kill_at_any_moment_leaves_all_of_an_import_or_none(own_node):
    """The first round is not cut short, and so measures how far apart the kills of the others must be."""
    count, duration = 2000, None
    for fraction in (None, 0.6, 0.8, 0.9):
        node = own_node()
        began = time.monotonic()
        with start_large_import(node, count) as importing:
            if fraction is None:
                assert importing.wait() == 0
                duration = time.monotonic() - began
            else:
                time.sleep(duration * fraction)
            node.kill()
        node.resume()
        found = [len(listed(node, command)) for command in ("list_users", "list_vhosts", "list_bindings")]
        assert found in ([1, 1, 0], [2, 2, 2 * count])


def test_listing_queues_under_many_policies_stalls_no_other_vhost(own_node):
    node = own_node()
    policy = {"vhost": "/", "apply-to": "queues", "definition": {"max-length": 1000}, "priority": 0}
    document = {
        "vhosts": [{"name": "other"}],
        "permissions": [{"user": "guest", "vhost": "other", "configure": ".*", "write": ".*", "read": ".*"}],
        "queues": [{**QUEUE, "vhost": "/", "name": f"t{n % 500}.q{n}"} for n in range(20_000)],
        "policies": [{**policy, "name": f"p{n}", "pattern": f"^t{n}\\."} for n in range(500)],
    }
    node.ctl("import_definitions", stdin=json.dumps(document))
    bystander, declarers = node.connect("other").channel(), [Wire(node).open() for _ in range(os.cpu_count())]
    with subprocess.Popen(node.ctl_command("list_queues", "name", "policy"), stdout=subprocess.DEVNULL) as listing:
        while listing.poll() is None:
            for wire in declarers:
                wire.send(method(1, spec.Queue.Declare(exclusive=True)))
            began = time.monotonic()
            bystander.exchange_declare("amq.direct", passive=True)
            assert time.monotonic() - began < 1
            time.sleep(0.01)


def test_an_imported_vhost_gets_the_configured_default_policies_and_users(own_node):
    node = own_node(
        "default_policies.operator.cap.vhost_pattern = ^new",
        "default_policies.operator.cap.max_length = 5",
        "default_users.robot.vhost_pattern = ^new",
        "default_users.robot.password = secret",
    )
    document = {"vhosts": [{"name": "new"}], "queues": [{**QUEUE, "vhost": "new", "name": "q"}]}
    node.ctl("import_definitions", stdin=json.dumps(document))
    assert listed(node, "list_queues", "-p", "new", "operator_policy") == ["cap"]
    node.connect("new", "robot", "secret").close()


def test_an_import_keeps_the_user_limits_that_it_does_not_name(node, name, tmp_path):
    user = name("user")
    node.ctl("add_user", user, "secret")
    node.ctl("set_user_limits", user, '{"max-connections": 3}')
    definitions = {"users": [{"name": user, "password": "secret", "tags": [], "limits": {"max-channels": 5}}]}
    (tmp_path / "users.json").write_text(json.dumps(definitions))
    node.ctl("import_definitions", tmp_path / "users.json")
    limits = node.ctl("-s", "list_user_limits", "--user", user).stdout
    assert json.loads(limits) == {"max-connections": 3, "max-channels": 5}


@pytest.mark.beyond
def test_an_import_cannot_give_the_undeliverable_queue_a_ttl(own_node):
    queue = {"name": "leveret.undeliverable", "vhost": "/", "durable": True, "auto_delete": False}
    text = json.dumps({"queues": [{**queue, "arguments": {"x-message-ttl": 1}}]})
    refused = own_node().ctl("import_definitions", stdin=text, code=None)
    assert (refused.returncode > 0, "x-message-ttl" in refused.stderr) == (True, True)
