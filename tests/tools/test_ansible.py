"""Every module of Ansible's community.rabbitmq, twice: the first time it changes the broker, and the second it does not."""

import json
import os
import subprocess
import sys

import pytest
from node import BIN_DIR

TOOLS = ["rabbitmqctl", "rabbitmq-diagnostics", "rabbitmq-plugins", "rabbitmq-upgrade"]


@pytest.fixture
def play(node, tmp_path):
    """`play((module, arguments), ...)` runs one playbook, and returns each task's result."""
    (tmp_path / "bin").mkdir()
    for tool in TOOLS:
        (tmp_path / "bin" / tool).symlink_to(BIN_DIR / "ctl")
    # The modules name the node `rabbit`, which means the socket in the user's own state folder.
    (tmp_path / "leveret").mkdir()
    (tmp_path / "leveret/control.sock").symlink_to(node.dir / "control.sock")
    environment = {
        **os.environ,
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "XDG_STATE_HOME": str(tmp_path),
        "ANSIBLE_HOME": str(tmp_path / "ansible"),
        "ANSIBLE_STDOUT_CALLBACK": "ansible.posix.json",
        "ANSIBLE_PYTHON_INTERPRETER": sys.executable,
        "ANSIBLE_PIPELINING": "true",
        "LC_ALL": "C.UTF-8",
    }
    environment.pop("CTL_NODE", None)

    def run(*tasks):
        tasks = [{f"community.rabbitmq.rabbitmq_{module}": arguments} for module, arguments in tasks]
        playbook = {"hosts": "localhost", "gather_facts": False, "ignore_errors": True, "tasks": tasks}
        (tmp_path / "play.yml").write_text(json.dumps([playbook]))
        command = ["ansible-playbook", "-i", "localhost,", "-c", "local", tmp_path / "play.yml"]
        done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return [task["hosts"]["localhost"] for task in json.loads(done.stdout)["plays"][0]["tasks"]]

    return run


def outcome(result):
    return f"failed: {result}" if result.get("failed") else "changed" if result["changed"] else "unchanged"


def converge(play, *tasks):
    results = play(*(task for task in tasks for _ in range(2)))
    for task, first, second in zip(tasks, results[::2], results[1::2], strict=True):
        assert [outcome(first), outcome(second)] == ["changed", "unchanged"], task


def definitions(node):
    return json.loads(node.ctl("export_definitions", "-").stdout)


def test_a_broker_is_provisioned_and_cleared_again(node, play):
    http = {
        "login_host": "127.0.0.1",
        "login_port": str(node.port + 1),
        "login_user": "guest",
        "login_password": "guest",
    }
    rights = {"configure_priv": "^app", "write_priv": ".*", "read_priv": ".*"}
    topics = [{"vhost": "shop", "exchange": "amq.topic", "read_priv": ".*", "write_priv": "^order"}]
    user = {"password": "secret", "vhost": "shop", "tags": "monitoring", **rights}
    binding = {"name": "events", "destination": "orders", "destination_type": "queue", "routing_key": "order.#"}
    tasks = [
        ("vhost", {"name": "shop"}),
        ("vhost", {"name": "by-http", **http}),
        ("vhost_limits", {"vhost": "shop", "max_connections": 64, "max_queues": 256}),
        ("user", {"user": "app", **user, "update_password": "always", "topic_permissions": topics}),
        ("user", {"user": "by-http", **user, **http}),
        ("user_limits", {"user": "app", "max_connections": 8, "max_channels": 32}),
        ("policy", {"name": "capped", "vhost": "shop", "pattern": "^tmp", "tags": {"max-length": 5}}),
        ("policy", {"name": "by-http", "pattern": "^tmp", "tags": {"message-ttl": 1000}, **http}),
        ("parameter", {"component": "vhost-limits", "name": "limits", "value": ' {"max-queues": 9}'}),
        ("global_parameter", {"name": "owner", "value": ' {"team": "shop"}'}),
        ("exchange", {"name": "events", "type": "topic", **http}),
        ("queue", {"name": "orders", "message_ttl": 60000, "arguments": {"x-queue-type": "quorum"}, **http}),
        ("binding", {**binding, **http}),
    ]
    before = definitions(node)
    converge(play, *tasks)
    node.connect("shop", "app", "secret").close()
    assert node.ctl("-s", "route", "events", "order.paid").stdout == "orders\n"

    converge(play, *((module, {**arguments, "state": "absent"}) for module, arguments in reversed(tasks)))
    assert definitions(node) == before


def test_plugins_and_maintenance_converge(play):
    converge(
        play,
        ("plugin", {"names": "rabbitmq_management,rabbitmq_prometheus"}),
        ("plugin", {"names": "rabbitmq_delayed_message_exchange", "new_only": True}),
        ("upgrade", {"action": "drain"}),
        ("upgrade", {"action": "revive"}),
    )


def test_the_modules_that_have_no_state_to_reach_succeed(node, play):
    publish = ("publish", {"url": node.url, "queue": "orders", "body": "hello"})
    actions = ["await_online_quorum_plus_one", "await_online_synchronized_mirror", "post_upgrade"]
    flag = ("feature_flag", {"name": "quorum_queue"})
    results = play(flag, flag, publish, publish, *(("upgrade", {"action": action}) for action in actions))
    assert [outcome(result) for result in results] == ["unchanged"] * 2 + ["changed"] * 5
    assert node.ctl("-s", "list_queues").stdout == "orders\t2\n"


def test_what_is_not_built_fails_by_name(play):
    cases = {
        "component shovel is not built": ("parameter", {"component": "shovel", "name": "s", "value": " {}"}),
        "rabbitmq_mqtt is not built": ("plugin", {"names": "rabbitmq_mqtt"}),
        "no firehose": ("vhost", {"name": "/", "tracing": True}),
        "khepri_db feature flag is not available": ("feature_flag", {"name": "khepri_db"}),
    }
    for reason, result in zip(cases, play(*cases.values()), strict=True):
        assert result["failed"] and reason in result["msg"], result
