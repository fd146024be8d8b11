"""`ctl` as scripts use rabbitmqctl: rows, columns, JSON, exit codes, and what AMQP clients see afterwards."""

import csv
import json
import re
import time
import uuid
from pathlib import Path
from types import SimpleNamespace

import pika
import pytest
from node import wait_for
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker, ConnectionClosedByBroker, NackError

SAMPLES = Path(__file__).resolve().parent / "samples"
SAMPLE_PASSWORDS = {
    "ops-admin": "tall-heron-42",
    "shop-app": "br@mble:jam/7",
    "billing-app": "größe-9-löffel",
    "grafana": "quiet-otter-3",
}
ODD = 'we ird, "é"'


def cells(text):
    return [line.split("\t") for line in text.splitlines() if line]


def rows(node, *args):
    """Sorted, because no listing promises an order."""
    return sorted(cells(node.ctl("-s", *args).stdout))


def objects(node, *args):
    return json.loads(node.ctl(*args, "--formatter", "json").stdout)


def depth(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


def drain(channel, queue):
    return list(iter(lambda: channel.basic_get(queue, auto_ack=True)[2], None))


def publish(channel, queue, count):
    for n in range(count):
        channel.basic_publish("", queue, b"%d" % n)


def refusal(connection, act):
    """The reply code that closes a fresh channel over `act`, or None if it is allowed."""
    channel = connection.channel()
    channel.confirm_delivery()
    try:
        act(channel)
    except ChannelClosedByBroker as error:
        return error.reply_code


def login_error(node, *login):
    with pytest.raises(AMQPConnectionError) as caught:
        node.connect(*login)
    return repr(caught.value)


def forced_close(connection):
    with pytest.raises(ConnectionClosedByBroker) as caught:
        connection.sleep(10)
    assert caught.value.reply_code == 320
    return caught.value.reply_text


def add_vhost(node, vhost):
    node.ctl("add_vhost", vhost)
    node.ctl("set_permissions", "-p", vhost, "guest", ".*", ".*", ".*")
    return vhost


@pytest.fixture
def vhost(node, name):
    return add_vhost(node, name("vhost"))


@pytest.fixture(scope="module")
def scene(node):
    """A vhost that tests only look at. `work` holds 3 ready and 2 unacknowledged messages of 5 bytes, 2 of them persistent."""
    vhost = add_vhost(node, f"scene/{uuid.uuid4().hex[:8]}")
    connection = node.connect(vhost, heartbeat=900, client_properties={"connection_name": "scene-worker"})
    channel = connection.channel(7)
    channel.confirm_delivery()
    channel.queue_declare("work", durable=True, arguments={"x-message-ttl": 3600000, "x-dead-letter-exchange": "dead"})
    channel.queue_declare("safe", durable=True, arguments={"x-queue-type": "quorum"})
    channel.queue_declare(ODD, exclusive=True, auto_delete=True)
    channel.exchange_declare("docs", "headers", internal=True, arguments={"alternate-exchange": "rest"})
    channel.queue_bind("work", "docs", "", {"x-match": "all", "pages": 1, "signed": True})
    channel.exchange_bind("docs", "amq.topic", "doc.#")
    for n in range(5):
        channel.basic_publish("", "work", b"hello", pika.BasicProperties(delivery_mode=1 + n % 2))
    channel.basic_qos(prefetch_count=2)
    channel.basic_consume("work", lambda *_: None, consumer_tag="worker-1")
    wait_for(lambda: depth(channel, "work") == 3)
    yield SimpleNamespace(vhost=vhost, p=("-p", vhost), depths=sorted([["work", "5"], ["safe", "0"], [ODD, "0"]]))
    connection.close()


# Listings


def test_banner_then_header_then_rows_all_on_stdout(node, scene):
    done = node.ctl("list_queues", *scene.p)
    lines = cells(done.stdout)
    header = lines.index(["name", "messages"])
    assert header > 0 and all(len(line) == 1 and line[0].endswith("...") for line in lines[:header])
    assert (sorted(lines[header + 1 :]), done.stderr) == (scene.depths, "")


def test_quiet_drops_the_banner_and_no_table_headers_drops_the_header(node, scene):
    header, *rest = cells(node.ctl("-q", "list_queues", *scene.p).stdout)
    assert (header, sorted(rest)) == (["name", "messages"], scene.depths)
    lines = cells(node.ctl("list_queues", "--no-table-headers", *scene.p).stdout)
    assert len(lines[0]) == 1 and sorted(line for line in lines if len(line) > 1) == scene.depths


def test_flags_go_anywhere_and_columns_may_be_joined_by_commas(node, scene):
    for line in (
        ["-q", *scene.p, "--no-table-headers", "-t", "30", "list_queues"],
        ["list_queues", "name", "--silent", "messages", f"--vhost={scene.vhost}", "--timeout", "30"],
        ["--quiet", "list_queues", "name,messages", "name", "--vhost", scene.vhost, "--no-table-headers"],
    ):
        assert sorted(cells(node.ctl(*line).stdout)) == scene.depths, line


def test_queue_columns_come_in_the_order_asked(node, scene):
    columns = "consumers name messages_unacknowledged messages_ready message_bytes messages_persistent durable auto_delete exclusive policy type state"
    found = {row[1]: row for row in rows(node, "list_queues", *scene.p, *columns.split())}
    assert found["work"] == ["1", "work", "2", "3", "25", "2", "true", "false", "false", "", "classic", "running"]
    assert found[ODD] == ["0", ODD, "0", "0", "0", "0", "false", "true", "true", "", "classic", "running"]
    assert found["safe"][-2:] == ["quorum", "running"]


def test_queue_arguments_print_as_sorted_pairs_with_the_queue_type_added(node, scene):
    found = dict(rows(node, "list_queues", *scene.p, "name", "arguments"))
    assert found["work"] == '[{"x-dead-letter-exchange","dead"},{"x-message-ttl",3600000},{"x-queue-type","classic"}]'


def test_json_is_typed_and_has_no_banner(node, scene):
    found = {
        q["name"]: q
        for q in objects(node, "list_queues", *scene.p, "name", "messages", "durable", "policy", "arguments")
    }
    assert set(found) == {"work", "safe", ODD}
    assert found["safe"] == {
        "name": "safe",
        "messages": 0,
        "durable": True,
        "policy": "",
        "arguments": [["x-queue-type", "longstr", "quorum"]],
    }
    assert found["work"]["messages"] == 5 and found["work"]["durable"] is True


def test_csv_quotes_every_cell_and_has_no_banner(node, scene):
    header, *rest = [line for line in node.ctl("list_queues", *scene.p, "--formatter=csv").stdout.splitlines() if line]
    assert header == '"name","messages"' and '"work","5"' in rest
    assert sorted(csv.reader(rest)) == scene.depths


@pytest.mark.beyond
def test_csv_can_hold_arguments(node, scene):
    found = csv.DictReader(
        node.ctl("list_queues", *scene.p, "name", "arguments", "--formatter=csv").stdout.splitlines()
    )
    assert {row["name"]: row["arguments"] for row in found}["safe"] == '[{"x-queue-type","quorum"}]'


def test_an_empty_listing_has_no_header(node, vhost):
    assert node.ctl("-q", "list_queues", "-p", vhost).stdout == ""
    assert objects(node, "list_queues", "-p", vhost) == []


def test_list_exchanges(node, scene):
    header, *rest = cells(node.ctl("-q", "list_exchanges", *scene.p).stdout)
    standard = {
        "": "direct",
        "amq.direct": "direct",
        "amq.fanout": "fanout",
        "amq.headers": "headers",
        "amq.match": "headers",
        "amq.topic": "topic",
    }
    assert header == ["name", "type"]
    assert {name: kind for name, kind in rest if not name.startswith("amq.rabbitmq.")} == {
        **standard,
        "docs": "headers",
    }
    wide = rows(node, "list_exchanges", *scene.p, "name", "durable", "auto_delete", "internal", "arguments")
    assert ["docs", "false", "false", "true", '[{"alternate-exchange","rest"}]'] in wide and [
        "",
        "true",
        "false",
        "false",
        "[]",
    ] in wide


def test_list_bindings_includes_those_of_the_default_exchange(node, scene):
    header, *rest = cells(node.ctl("-q", "list_bindings", *scene.p).stdout)
    assert header == ["source_name", "source_kind", "destination_name", "destination_kind", "routing_key", "arguments"]
    assert sorted(rest) == [["", "exchange", queue, "queue", queue, "[]"] for queue, _ in scene.depths] + [
        ["amq.topic", "exchange", "docs", "exchange", "doc.#", "[]"],
        ["docs", "exchange", "work", "queue", "", '[{"pages",1},{"signed",true},{"x-match","all"}]'],
    ]


def test_list_connections_spans_all_vhosts(node, scene):
    assert cells(node.ctl("-q", "list_connections").stdout)[0] == ["user", "peer_host", "peer_port", "state"]
    columns = "vhost user peer_host port state channels protocol auth_mechanism timeout frame_max ssl peer_port name connected_at client_properties"
    ((*fixed, peer_port, label, since, properties),) = [
        row for row in rows(node, "list_connections", *columns.split()) if row[0] == scene.vhost
    ]
    assert fixed == [
        scene.vhost,
        "guest",
        "127.0.0.1",
        str(node.port),
        "running",
        "1",
        "{0,9,1}",
        "PLAIN",
        "900",
        "131072",
        "false",
    ]
    assert label == f"127.0.0.1:{peer_port} -> 127.0.0.1:{node.port}"
    assert abs(int(since) / 1000 - time.time()) < 3600 and '{"connection_name","scene-worker"}' in properties


def test_consumers_channels_and_connections_join_on_their_ids(node, scene):
    header, consumer = cells(node.ctl("-q", "list_consumers", *scene.p).stdout)
    assert header == [
        "queue_name",
        "channel_pid",
        "consumer_tag",
        "ack_required",
        "prefetch_count",
        "active",
        "arguments",
    ]
    assert consumer[:1] + consumer[2:] == ["work", "worker-1", "true", "2", "true", "[]"]
    header, *rest = cells(node.ctl("-q", "list_channels").stdout)
    assert (
        header == ["pid", "user", "consumer_count", "messages_unacknowledged"]
        and [consumer[1], "guest", "1", "2"] in rest
    )
    channels = rows(
        node,
        "list_channels",
        "pid",
        "connection",
        "name",
        "number",
        "vhost",
        "confirm",
        "transactional",
        "prefetch_count",
    )
    ((_, owner, label, *fixed),) = [row for row in channels if row[0] == consumer[1]]
    assert fixed == ["7", scene.vhost, "true", "false", "2"]
    assert label == dict(rows(node, "list_connections", "pid", "name"))[owner] + " (7)"


# Exit codes


@pytest.mark.parametrize(
    "code, lines",
    [
        pytest.param(
            64,
            [
                "",
                "list_qeues",
                "list_queues colour",
                "list_queues --colour",
                "set_permissions guest .*",
                "delete_vhost a b",
            ],
            id="usage",
        ),
        pytest.param(64, ["delete_queue absent"], id="delete-missing-queue"),
        pytest.param(
            65,
            [
                "purge_queue absent",
                "delete_vhost absent",
                "list_permissions -p absent",
                "import_definitions /absent.json",
            ],
            id="missing-data",
        ),
        pytest.param(
            67,
            ["change_password absent x", "set_user_tags absent management", "set_permissions absent a a a"],
            id="missing-user",
        ),
        pytest.param(
            69,
            [
                "clear_policy absent",
                "list_user_permissions absent",
                "set_permissions -p absent guest a a a",
                "set_permissions guest ( a a",
            ],
            id="refused",
        ),
        pytest.param(70, ["add_user guest other"], id="user-exists"),
    ],
)
def test_failures_have_their_exit_code_and_explain_on_stderr(node, code, lines):
    for line in lines:
        done = node.ctl("-q", *line.split(), code=None)
        assert (done.returncode, done.stdout.strip(), bool(done.stderr.strip())) == (code, "", True), line
    node.connect().close()


def test_commands_that_provisioning_repeats_succeed_again(node, scene):
    node.ctl("add_vhost", scene.vhost)
    node.ctl("delete_user", "absent")
    assert rows(node, "list_queues", *scene.p) == scene.depths


def test_health_commands_tell_a_live_node_from_a_dead_one(own_node):
    node = own_node()
    for command in ("ping", "await_startup", "node_health_check"):
        node.ctl(command)
    node.kill()
    for command in ("ping", "status", "list_queues"):
        done = node.ctl("-q", command, "--timeout", "5", code=69)
        assert done.stdout.strip() == "" and done.stderr


def test_help_and_version_succeed_on_stdout(node):
    assert "list_queues" in node.ctl("help").stdout and "messages_ready" in node.ctl("list_queues", "--help").stdout
    assert re.fullmatch(r"\d+\.\d+\.\d+\n", node.ctl("version").stdout)


def test_status(node, scene):
    status = objects(node, "status")
    assert re.fullmatch(r"4\.\d+\.\d+", status["rabbitmq_version"])
    assert (status["pid"], status["alarms"], status["disk_free_limit"]) == (node.pid, [], 50_000_000)
    assert 0 < status["memory"]["total"]["rss"] < status["vm_memory_high_watermark_limit"] and status["disk_free"] > 0
    assert {("amqp", node.port), ("http", node.port + 1)} <= {
        (one["protocol"], one["port"]) for one in status["listeners"]
    }
    totals = status["totals"]
    assert totals["queue_count"] >= 3 and totals["connection_count"] >= 1 and totals["virtual_host_count"] >= 2
    assert isinstance(status["uptime"], int) and status["is_under_maintenance"] is False
    assert f"RabbitMQ version: {status['rabbitmq_version']}" in node.ctl("-q", "status").stdout.splitlines()


# Acting on queues and connections


def test_purge_queue_spares_unacknowledged_messages(node, channel, name):
    channel.confirm_delivery()
    channel.queue_declare(name("q"), durable=True)
    publish(channel, name("q"), 4)
    held = channel.basic_get(name("q"))[0]
    node.ctl("purge_queue", name("q"))
    channel.basic_nack(held.delivery_tag)
    assert wait_for(lambda: drain(channel, name("q"))) == [b"0"]


def test_delete_queue_honours_its_guards_and_cancels_consumers(node, connection, channel, name):
    cancelled = []
    channel.confirm_delivery()
    channel.add_on_cancel_callback(cancelled.append)
    channel.queue_declare(name("q"), durable=True)
    publish(channel, name("q"), 3)
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume(name("q"), lambda *_: None)
    node.ctl("delete_queue", name("q"), "--if-empty", code=69)
    node.ctl("delete_queue", "--if-unused", name("q"), code=69)
    assert depth(channel, name("q")) == 2
    node.ctl("delete_queue", name("q"))
    wait_for(lambda: connection.sleep(0.05) or cancelled)
    assert refusal(connection, lambda other: depth(other, name("q"))) == 404


def test_queue_commands_touch_one_vhost_only(node, channel, vhost, name):
    other = node.connect(vhost).channel()
    for one in (channel, other):
        one.confirm_delivery()
        one.queue_declare(name("q"), durable=True)
        publish(one, name("q"), 2)
    node.ctl("purge_queue", name("q"), "-p", vhost)
    node.ctl("delete_queue", name("q"), "-p", vhost, "--if-empty")
    assert depth(channel, name("q")) == 2 and refusal(other.connection, lambda c: depth(c, name("q"))) == 404


def test_close_connection_gives_the_reason_and_requeues(node, channel, name):
    victim = node.connect(client_properties={"connection_name": name("victim")})
    channel.confirm_delivery()
    channel.queue_declare(name("q"), durable=True)
    publish(channel, name("q"), 1)
    assert victim.channel().basic_get(name("q"))[0]
    (pid,) = [
        pid
        for pid, properties in rows(node, "list_connections", "pid", "client_properties")
        if name("victim") in properties
    ]
    node.ctl("close_connection", pid, "stuck since noon")
    assert forced_close(victim) == "CONNECTION_FORCED - stuck since noon"
    wait_for(lambda: depth(channel, name("q")) == 1)


# Users, vhosts, permissions


def test_a_new_user_needs_the_right_password_and_a_permission(node, name):
    node.ctl("add_user", name("u"), stdin="pä ss'word\n")
    assert "530" in login_error(node, "/", name("u"), "pä ss'word")
    node.ctl("set_permissions", name("u"), "", "", "")
    assert "403" in login_error(node, "/", name("u"), "wrong")
    assert (
        refusal(node.connect("/", name("u"), "pä ss'word"), lambda c: c.queue_declare(name("q"), durable=True)) == 403
    )
    node.ctl("clear_permissions", name("u"))
    assert "530" in login_error(node, "/", name("u"), "pä ss'word")


def test_changing_a_password_keeps_connections_and_deleting_the_user_ends_them(node, name):
    node.ctl("add_user", name("u"), "old")
    node.ctl("set_permissions", name("u"), ".*", ".*", ".*")
    connection = node.connect("/", name("u"), "old")
    node.ctl("change_password", name("u"), "--", "-new")
    node.ctl("authenticate_user", name("u"), "old", code=65)
    node.connect("/", name("u"), "-new").close()
    connection.channel().close()
    node.ctl("delete_user", name("u"))
    forced_close(connection)
    assert name("u") not in node.ctl("list_permissions").stdout and "403" in login_error(node, "/", name("u"), "-new")


def test_set_user_tags_replaces_the_tags(node, name):
    node.ctl("add_user", name("u"), "secret")
    node.ctl("set_user_tags", name("u"), "monitoring", "team-a")
    header, *rest = cells(node.ctl("-q", "list_users").stdout)
    assert (
        header == ["user", "tags"]
        and [name("u"), "[monitoring, team-a]"] in rest
        and ["guest", "[administrator]"] in rest
    )
    node.ctl("set_user_tags", name("u"))
    assert {"user": name("u"), "tags": []} in objects(node, "list_users")


def test_each_operation_checks_its_own_permission_by_unanchored_search(node, vhost, name):
    admin = node.connect(vhost).channel()
    for resource in ("a.conf.z", "a.write.z", "a.read.z"):
        admin.queue_declare(resource, durable=True)
        admin.exchange_declare(resource)
    node.ctl("add_user", name("u"), "secret")
    node.ctl("set_permissions", "-p", vhost, name("u"), r"\.conf\.", "write", "read")
    assert objects(node, "list_user_permissions", name("u")) == [
        {"vhost": vhost, "configure": r"\.conf\.", "write": "write", "read": "read"}
    ]
    header, *rest = cells(node.ctl("-q", "list_permissions", "-p", vhost).stdout)
    assert header == ["user", "configure", "write", "read"] and [name("u"), r"\.conf\.", "write", "read"] in rest
    user = node.connect(vhost, name("u"), "secret")
    for needs, act in [
        ("conf", lambda c, r: c.queue_declare(r, durable=True)),
        ("write", lambda c, r: c.basic_publish(r, "", b"")),
        ("read", lambda c, r: c.basic_get(r)),
        ("read", lambda c, r: c.queue_purge(r)),
        ("write", lambda c, r: c.queue_bind(r, "a.read.z")),
        ("read", lambda c, r: c.queue_bind("a.write.z", r)),
        ("conf", lambda c, r: c.queue_delete(r)),
    ]:
        for kind in ("write", "read", "conf"):
            assert refusal(user, lambda c: act(c, f"a.{kind}.z")) == (None if kind == needs else 403), (needs, kind)
    assert refusal(user, lambda c: c.basic_publish("", "a.write.z", b"")) == 403
    node.ctl("set_permissions", "-p", vhost, name("u"), "", r"^amq\.default$", "")
    assert refusal(user, lambda c: c.basic_publish("", "a.write.z", b"")) is None


def test_vhost_metadata_and_default_queue_type(node, name):
    node.ctl("add_vhost", name("v"), "--description", "Team A", "--tags", "qa,eu", "--default-queue-type", "quorum")
    assert "530" in login_error(node, name("v"))
    node.ctl("set_permissions", "-p", name("v"), "guest", ".*", ".*", ".*")
    assert [name("v"), "false", "Team A", "[qa, eu]", "quorum"] in rows(
        node, "list_vhosts", "name", "tracing", "description", "tags", "default_queue_type"
    )
    node.connect(name("v")).channel().queue_declare("q", durable=True)
    assert rows(node, "list_queues", "-p", name("v"), "name", "type") == [["q", "quorum"]]


def test_delete_vhost_takes_everything_in_it(node, vhost):
    connection = node.connect(vhost)
    connection.channel().queue_declare("q", durable=True)
    node.ctl("set_policy", "-p", vhost, "p", ".*", '{"max-length":1}')
    node.ctl("delete_vhost", vhost)
    with pytest.raises(ConnectionClosedByBroker):
        connection.sleep(10)
    node.ctl("add_vhost", vhost)
    assert [rows(node, listing, "-p", vhost) for listing in ("list_queues", "list_policies", "list_permissions")] == [
        [],
        [],
        [],
    ]


# Policies


def test_list_policies(node, vhost):
    node.ctl("set_policy", "-p", vhost, "p", r"^a\.", '{"max-length": 9}')
    header, row = cells(node.ctl("-q", "list_policies", "-p", vhost).stdout)
    assert header == ["vhost", "name", "pattern", "apply-to", "definition", "priority"]
    assert row == [vhost, "p", r"^a\.", "all", '{"max-length":9}', "0"]
    node.ctl("set_policy", "p", "b", '{"expires":5000}', "--priority", "-3", "--apply-to", "queues", "-p", vhost)
    assert objects(node, "list_policies", "-p", vhost) == [
        dict(zip(header, [vhost, "p", "b", "queues", '{"expires":5000}', -3]))
    ]


def test_bad_policies_are_refused_and_not_stored(node, name):
    for pattern, definition in [
        ("x", "{oops"),
        ("x", "{}"),
        ("x", '{"max-lenght":1}'),
        ("x", '{"max-length":-1}'),
        ("(", '{"max-length":1}'),
    ]:
        node.ctl("set_policy", name("p"), pattern, definition, code=69)
    node.ctl("set_operator_policy", name("p"), "x", '{"dead-letter-exchange":"x"}', code=69)
    assert name("p") not in node.ctl("list_policies").stdout


def test_a_policy_acts_on_a_full_queue_at_once_and_stops_when_cleared(node, channel, name):
    channel.confirm_delivery()
    for queue in ("q", "dead"):
        channel.queue_declare(name(queue), durable=True)
    publish(channel, name("q"), 5)
    definition = {"max-length": 2, "dead-letter-exchange": "", "dead-letter-routing-key": name("dead")}
    node.ctl("set_policy", name("p"), name("q"), json.dumps(definition))
    wait_for(lambda: depth(channel, name("dead")) == 3)
    node.ctl("clear_policy", name("p"))
    publish(channel, name("q"), 2)
    assert (drain(channel, name("q")), drain(channel, name("dead"))) == ([b"3", b"4", b"0", b"1"], [b"0", b"1", b"2"])


def test_only_the_highest_priority_policy_applies(node, vhost):
    channel = node.connect(vhost).channel()
    channel.confirm_delivery()
    node.ctl("set_policy", "-p", vhost, "high", "^(?!tmp).*", '{"max-length":3}', "--priority", "2")
    node.ctl("set_policy", "-p", vhost, "low", "", '{"max-length":1,"overflow":"reject-publish"}', "--priority", "1")
    node.ctl(
        "set_policy",
        "-p",
        vhost,
        "other-kind",
        "",
        '{"max-length":2}',
        "--priority",
        "9",
        "--apply-to",
        "quorum_queues",
    )
    for queue in ("jobs", "tmp"):
        channel.queue_declare(queue, durable=True)
    publish(channel, "jobs", 5)
    with pytest.raises(NackError):
        publish(channel, "tmp", 5)
    assert rows(node, "list_queues", "-p", vhost, "name", "policy", "messages") == [
        ["jobs", "high", "3"],
        ["tmp", "low", "1"],
    ]


def test_the_lowest_limit_wins_among_argument_policy_and_operator_policy(node, vhost):
    channel = node.connect(vhost).channel()
    channel.confirm_delivery()
    node.ctl("set_policy", "-p", vhost, "user", ".*", '{"max-length":4}')
    node.ctl("set_operator_policy", "-p", vhost, "cap", "^capped$", '{"max-length":3}')
    node.ctl("set_operator_policy", "-p", vhost, "loose", "^loose$", '{"max-length":8}')
    for queue, limit in {"capped": 6, "loose": 6, "tight": 2}.items():
        channel.queue_declare(queue, durable=True, arguments={"x-max-length": limit})
        publish(channel, queue, 9)
    found = rows(node, "list_queues", "-p", vhost, "name", "messages", "policy", "operator_policy")
    assert found == [["capped", "3", "user", "cap"], ["loose", "4", "user", "loose"], ["tight", "2", "user", ""]]
    node.ctl("clear_operator_policy", "-p", vhost, "loose")
    assert rows(node, "list_operator_policies", "-p", vhost) == [
        [vhost, "cap", "^capped$", "all", '{"max-length":3}', "0"]
    ]


def test_a_dead_letter_argument_beats_the_policy_key_by_key(node, channel, name):
    node.ctl(
        "set_policy",
        name("p"),
        name("q"),
        json.dumps({"message-ttl": 50, "dead-letter-exchange": "", "dead-letter-routing-key": name("by-policy")}),
    )
    for queue in ("by-policy", "by-argument"):
        channel.queue_declare(name(queue), durable=True)
    channel.queue_declare(
        name("q"),
        durable=True,
        arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": name("by-argument")},
    )
    publish(channel, name("q"), 1)
    assert wait_for(lambda: drain(channel, name("by-argument"))) == [b"0"] and depth(channel, name("by-policy")) == 0


def test_an_expires_policy_removes_idle_queues_that_already_exist(node, connection, channel, name):
    for queue in ("tmp.idle", "tmp.used"):
        channel.queue_declare(name(queue), durable=True)
    channel.basic_consume(name("tmp.used"), lambda *_: None)
    node.ctl("set_policy", name("p"), name(r"^tmp\.\w+"), '{"expires":100}', "--apply-to", "queues")
    wait_for(lambda: [name("tmp.idle")] not in rows(node, "list_queues", "name"), 20)
    assert refusal(connection, lambda c: depth(c, name("tmp.used"))) is None


def test_a_policy_gives_an_exchange_an_alternate_unless_it_has_its_own(node, channel, name):
    channel.confirm_delivery()
    for stem in ("by-policy", "by-argument"):
        channel.exchange_declare(name(stem), "fanout")
        channel.queue_declare(name(stem), durable=True)
        channel.queue_bind(name(stem), name(stem))
    channel.exchange_declare(name("in.plain"))
    channel.exchange_declare(name("in.own"), arguments={"alternate-exchange": name("by-argument")})
    node.ctl(
        "set_policy",
        name("p"),
        name(r"^in\.\w+"),
        json.dumps({"alternate-exchange": name("by-policy")}),
        "--apply-to",
        "exchanges",
    )
    assert [name("in.plain"), name("p")] in rows(node, "list_exchanges", "name", "policy")
    for stem in ("in.plain", "in.own"):
        channel.basic_publish(name(stem), "lost", stem.encode())
    assert (drain(channel, name("by-policy")), drain(channel, name("by-argument"))) == ([b"in.plain"], [b"in.own"])


@pytest.mark.beyond
def test_mirroring_keys_of_3_13_are_accepted_and_the_rest_of_the_policy_applies(node, channel, name):
    node.ctl(
        "set_policy",
        name("p"),
        name("q"),
        '{"ha-mode":"exactly","ha-params":2,"ha-sync-mode":"automatic","max-length":1}',
    )
    channel.confirm_delivery()
    channel.queue_declare(name("q"), durable=True)
    publish(channel, name("q"), 3)
    assert drain(channel, name("q")) == [b"2"]


# Definitions


def check_sample_topology(node):
    for user, vhost in {"ops-admin": "/", "billing-app": "billing/eu", "grafana": "shop"}.items():
        node.connect(vhost, user, SAMPLE_PASSWORDS[user]).close()
    assert "403" in login_error(node, "shop", "cert-only", "")
    assert "530" in login_error(node, "billing/eu", "shop-app", SAMPLE_PASSWORDS["shop-app"])
    shop = node.connect("shop", "shop-app", SAMPLE_PASSWORDS["shop-app"])
    assert refusal(shop, lambda c: c.queue_declare("other", durable=True)) == 403
    channel = shop.channel()
    channel.confirm_delivery()
    channel.basic_publish("shop.orders", "retry", b"late")
    channel.basic_publish("shop.events", "order.7.paid", b"paid")
    channel.basic_publish("shop.documents", "", b"pdf", pika.BasicProperties(headers={"format": "pdf", "version": 2}))
    channel.basic_publish("shop.documents", "", b"stray")
    publish(channel, "shop.latest-prices", 3)
    expected = {
        "orders.new": b"late",
        "mail": b"paid",
        "archive": b"paid",
        "pdf": b"pdf",
        "unrouted": b"stray",
        "latest-prices": b"2",
    }
    assert {queue: wait_for(lambda: drain(channel, f"shop.{queue}")) for queue in expected} == {
        queue: [body] for queue, body in expected.items()
    }
    wait_for(lambda: depth(channel, "shop.stock") == 1)
    shop.close()


def import_definitions(node, path):
    node.ctl("import_definitions", path)
    wait_for(
        lambda: (
            len(rows(node, "list_bindings", "-p", "shop")) + len(rows(node, "list_bindings", "-p", "billing/eu")) == 28
        ),
        30,
    )


def test_an_export_of_4_2_imports_twice_survives_a_crash_and_exports_the_same(own_node, tmp_path):
    node = own_node()
    for _ in range(2):
        import_definitions(node, SAMPLES / "definitions-4.2.json")
    node.kill()
    node.resume()
    node.ctl("await_startup")
    check_sample_topology(node)
    node.ctl("export_definitions", tmp_path / "out.json")
    before, after = (json.loads(path.read_text()) for path in (SAMPLES / "definitions-4.2.json", tmp_path / "out.json"))
    for kind in (
        "users",
        "permissions",
        "topic_permissions",
        "policies",
        "parameters",
        "queues",
        "exchanges",
        "bindings",
    ):
        wanted, found = (
            [one for one in side[kind] if not one.get("name", "").startswith("amq.")] for side in (before, after)
        )
        assert len(found) == len(wanted) and all(
            any(one.items() <= other.items() for other in found) for one in wanted
        ), kind


@pytest.mark.parametrize("untouched", [False, pytest.param(True, marks=pytest.mark.beyond)])
def test_an_export_of_3_13_imports(own_node, tmp_path, untouched):
    """RabbitMQ 4.2 needs the mirroring policy removed, and the operator policy's list of pairs made an object."""
    definitions = json.loads((SAMPLES / "definitions-3.13.json").read_text())
    if not untouched:
        definitions["policies"] = [one for one in definitions["policies"] if "ha-mode" not in one["definition"]]
        (ceiling,) = [one["value"] for one in definitions["parameters"] if one["component"] == "operator_policy"]
        ceiling["definition"] = dict(ceiling["definition"])
    (tmp_path / "in.json").write_text(json.dumps(definitions))
    node = own_node()
    import_definitions(node, tmp_path / "in.json")
    check_sample_topology(node)
    assert ["shop.parked", "parked-week", "ceiling"] in rows(
        node, "list_queues", "-p", "shop", "name", "policy", "operator_policy"
    )


def test_definitions_pass_through_pipes_and_an_import_only_adds(node, channel, name):
    channel.confirm_delivery()
    channel.queue_declare(name("old"), durable=True)
    channel.queue_declare(name("private"), exclusive=True)
    publish(channel, name("old"), 1)
    queues = [
        {"name": name(stem), "vhost": "/", "durable": True, "auto_delete": False, "arguments": {}}
        for stem in ("old", "new")
    ]
    node.ctl("import_definitions", stdin=json.dumps({"queues": queues}))

    def exported():
        return {one["name"] for one in json.loads(node.ctl("export_definitions", "-").stdout)["queues"]}

    names = wait_for(lambda: name("new") in (found := exported()) and found, 20)
    assert name("old") in names and name("private") not in names and depth(channel, name("old")) == 1


@pytest.mark.beyond
def test_an_export_keeps_internal_exchanges(node, channel, name):
    """RabbitMQ leaves them out but keeps their bindings, so its backup no longer restores the routing."""
    channel.exchange_declare(name("x"), "fanout", durable=True, internal=True)
    exchanges = json.loads(node.ctl("export_definitions", "-").stdout)["exchanges"]
    assert [one["internal"] for one in exchanges if one["name"] == name("x")] == [True]
