"""rabbitmq-diagnostics, -plugins, -queues and -upgrade, and the commands of rabbitmqctl that provisioning scripts call."""

import json

import pika
import pytest
from amqp_helpers import Client
from certificates import END_ENTITY, Certificates
from node import wait_for
from pika.exceptions import AMQPConnectionError, ConnectionClosedByBroker
from test_http import Api

CHECKS = """ping status check_running check_alarms check_local_alarms check_port_connectivity check_virtual_hosts is_running
    is_booting alarms listeners memory_breakdown server_version check_if_metadata_store_is_initialized""".split()


def rows(node, *words):
    return [line.split("\t") for line in node.ctl("-s", *words).stdout.splitlines()]


@pytest.mark.parametrize(
    "line",
    [f"rabbitmq-diagnostics -q {check}" for check in CHECKS]
    + [
        "rabbitmq-diagnostics check_protocol_listener amqp091",
        "rabbitmq-plugins enable rabbitmq_management",
        "rabbitmq-plugins -q is_enabled rabbitmq_management",
        "rabbitmq-plugins list -e -m",
        "rabbitmq-plugins disable rabbitmq_mqtt",
        "rabbitmq-queues check_if_node_is_quorum_critical",
        "rabbitmq-queues rebalance all --vhost-pattern .*",
        "rabbitmq-upgrade await_online_quorum_plus_one -t 5",
        "rabbitmq-upgrade post_upgrade",
        "rabbitmqctl list_feature_flags",
        "rabbitmqctl enable_feature_flag all",
        "rabbitmqctl list_deprecated_features",
    ],
)
def test_a_line_from_a_probe_or_a_script_works(node, line):
    node.tool(*line.split())


def test_a_probe_fails_when_it_should(own_node):
    node = own_node()

    def check(*words, code):
        return node.tool("rabbitmq-diagnostics", "-q", *words, code=code)

    check("check_port_listener", node.port, code=0)
    check("check_port_listener", 1, code=69)
    check("check_protocol_listener", "mqtt", code=69)
    # The broker listens on 127.0.0.1 alone.
    check("check_port_connectivity", "--address", "127.0.0.2", code=69)
    node.tool("rabbitmq-plugins", "enable", "no_such_plugin", code=70)
    node.tool("rabbitmq-plugins", "is_enabled", "rabbitmq_mqtt", code=69)
    node.ctl("enable_feature_flag", "no_such_flag", code=64)
    node.ctl("set_vm_memory_high_watermark", "0")
    wait_for(lambda: check("check_local_alarms", code=None).returncode == 69, 20)
    assert len(json.loads(check("alarms", "--formatter", "json", code=0).stdout)["local"]) == 1
    node.kill()
    for name in ("ping", "check_running", "check_alarms", "check_port_connectivity"):
        check(name, code=69)


def test_a_certificate_that_expires_soon_fails_the_check(own_node, tmp_path):
    certificates = Certificates(tmp_path)
    certificates.issue("server", extensions=f"{END_ENTITY} -days 10")
    node = own_node(*certificates.conf())
    for weeks, code, status in ((1, 0, 200), (2, 69, 503)):
        node.tool(
            "rabbitmq-diagnostics", "check_certificate_expiration", "--within", weeks, "--unit", "weeks", code=code
        )
        assert Api(node).code("GET", f"health/checks/certificate-expiration/{weeks}/weeks") == status


@pytest.mark.beyond
def test_a_plugin_is_enabled_only_if_it_is_built_in(own_node):
    node = own_node()

    def named():
        return node.tool("rabbitmq-plugins", "-q", "list", "-E", "-m").stdout.split()

    refused = node.tool("rabbitmq-plugins", "enable", "rabbitmq_prometheus", "rabbitmq_shovel", code=70)
    assert "rabbitmq_shovel is not built" in refused.stderr and named() == []
    node.tool("rabbitmq-plugins", "enable", "rabbitmq_prometheus")
    assert "cannot be disabled" in node.tool("rabbitmq-plugins", "disable", "rabbitmq_management", code=70).stderr
    node.restart()
    assert named() == ["rabbitmq_prometheus"]
    node.tool("rabbitmq-plugins", "set", "rabbitmq_management")
    assert named() == ["rabbitmq_management"]
    node.kill()
    node.tool("rabbitmq-plugins", "enable", "--offline", "rabbitmq_management")
    node.tool("rabbitmq-plugins", "--offline", "enable", "rabbitmq_management")
    node.tool("rabbitmq-plugins", "enable", "--online", "rabbitmq_management", code=69)


def test_a_drained_broker_takes_no_clients_and_keeps_their_messages(own_node):
    node = own_node()
    mq = Client(node)
    queue = mq.queue()
    mq.publish(queue, "held")
    mq.channel.basic_get(queue)
    node.tool("rabbitmq-upgrade", "drain")
    with pytest.raises(ConnectionClosedByBroker, match="maintenance"):
        mq.connection.sleep(10)
    with pytest.raises(AMQPConnectionError):
        node.connect()
    assert json.loads(node.ctl("status", "--formatter", "json").stdout)["is_under_maintenance"]
    node.tool("rabbitmq-upgrade", "revive")
    assert Client(node).bodies(queue) == ["held"]


def test_a_quorum_queue_has_one_replica(node, mq, name):
    mq.channel.queue_declare(name("quorum"), durable=True, arguments={"x-queue-type": "quorum"})
    assert node.tool("rabbitmq-queues", "quorum_status", name("quorum")).stdout.count("leader") == 1
    assert node.tool("rabbitmq-queues", "quorum_status", mq.queue(), code=None).returncode != 0
    mq.channel.queue_delete(name("quorum"))


@pytest.mark.beyond
def test_a_command_for_a_cluster_is_refused_by_name(node):
    refused = node.tool("rabbitmq-queues", "grow", "rabbit@other", "all", code=64)
    assert "grow is not supported: Leveret runs as a single node" in refused.stderr


def test_global_parameters_are_stored_until_cleared(own_node):
    node = own_node("cluster_name = configured")
    node.ctl("set_global_parameter", "owner", '{"team": "shop"}')
    node.ctl("set_global_parameter", "broken", "{", code=69)
    node.restart()
    assert ["owner", '{"team":"shop"}'] in rows(node, "list_global_parameters")
    node.ctl("clear_global_parameter", "owner")
    node.ctl("clear_global_parameter", "owner", code=69)
    node.restart()
    assert "owner" not in node.ctl("list_global_parameters").stdout


def test_limits_and_operator_policies_are_parameters(node, name):
    vhost = ("-p", name("v"))
    node.ctl("add_vhost", name("v"))
    node.ctl("set_parameter", *vhost, "vhost-limits", "limits", '{"max-queues": 3}')
    rule = {"pattern": "^tmp", "apply-to": "queues", "priority": 0, "definition": {"max-length": 9}}
    node.ctl("set_parameter", *vhost, "operator_policy", "ceiling", json.dumps(rule))
    assert json.loads(node.ctl("-q", "list_vhost_limits", *vhost).stdout) == {"max-queues": 3}
    assert rows(node, "list_operator_policies", *vhost)[0][1] == "ceiling"
    assert ["vhost-limits", "limits", '{"max-queues":3}'] in rows(node, "list_parameters", *vhost)
    assert "shovel" in node.ctl("set_parameter", *vhost, "shovel", "s", "{}", code=69).stderr
    for code in (0, 69):
        node.ctl("clear_parameter", *vhost, "vhost-limits", "limits", code=code)


def test_a_hashed_password_logs_in(node, name):
    hashed = node.ctl("hash_password", "secret").stdout.splitlines()[-1]
    node.ctl("add_user", name("u"), hashed, "--pre-hashed-password")
    node.ctl("authenticate_user", name("u"), "secret")


def test_a_user_without_limits_lists_as_an_empty_object(node):
    assert json.loads(node.ctl("-q", "list_user_limits", "--user", "guest").stdout) == {}


def test_a_protected_vhost_cannot_be_deleted_even_after_a_restart_or_a_move(own_node):
    node, other = own_node(), own_node()
    node.ctl("add_vhost", "shop")
    node.ctl("enable_vhost_deletion_protection", "shop")
    node.ctl("update_vhost_metadata", "shop", "--description", "The shop")
    node.restart()
    other.ctl("import_definitions", stdin=node.ctl("export_definitions", "-").stdout)
    for one in (node, other):
        wait_for(lambda: ["shop", "true"] in rows(one, "list_vhosts", "name", "protected_from_deletion"))
        assert "protected" in one.ctl("delete_vhost", "shop", code=65).stderr
    node.ctl("disable_vhost_deletion_protection", "shop")
    node.ctl("delete_vhost", "shop")


def test_a_queue_lists_its_head_its_bytes_and_its_policy(own_node):
    node = own_node()
    mq = Client(node)
    queue = mq.queue()
    node.ctl("set_policy", "capped", ".*", '{"max-length": 9}')
    for body, timestamp in (("held", 5), ("waiting", 7)):
        mq.publish(queue, body, timestamp=timestamp)
    columns = "effective_policy_definition head_message_timestamp message_bytes_ready consumer_utilisation messages_ram"

    def listed():
        return json.loads(node.ctl("list_queues", *columns.split(), "--formatter", "json").stdout)[0]

    assert listed()["head_message_timestamp"] == 5
    mq.channel.basic_get(queue)
    found = listed()
    assert (found["effective_policy_definition"], found["message_bytes_ready"]) == ([["max-length", 9]], 7)
    assert found["consumer_utilisation"] == 0 and 1 <= found["messages_ram"] <= 2
    assert rows(node, "list_queues", "message_bytes_unacknowledged") == [["4"]]


def test_an_exclusive_queue_lists_its_owner_and_its_consumer(own_node):
    node = own_node()
    channel = node.connect().channel()
    channel.queue_declare("own", exclusive=True)
    channel.basic_consume("own", print, exclusive=True, consumer_tag="only")
    [[connection, channel_pid]] = rows(node, "list_channels", "connection", "pid")
    columns = ("owner_pid", "exclusive_consumer_pid", "exclusive_consumer_tag")
    assert rows(node, "list_queues", *columns) == [[connection, channel_pid, "only"]]
    assert rows(node, "list_consumers", "activity_status") == [["up"]]


def test_a_channel_lists_what_its_transaction_holds(own_node):
    node = own_node()
    channel = node.connect().channel()
    channel.queue_declare("q", durable=True)
    channel.basic_publish("", "q", "first", pika.BasicProperties(delivery_mode=2))
    tag = wait_for(lambda: channel.basic_get("q")[0]).delivery_tag
    channel.tx_select()
    channel.basic_ack(tag)
    for body in "ab":
        channel.basic_publish("", "q", body)
    columns = ("messages_uncommitted", "acks_uncommitted", "messages_unconfirmed")
    wait_for(lambda: rows(node, "list_channels", *columns) == [["2", "1", "0"]], 15)
    channel.tx_commit()
    assert rows(node, "list_channels", *columns) == [["0", "0", "0"]]


def test_a_connection_lists_its_tls_session_and_its_certificate(own_node, tmp_path):
    certificates = Certificates(tmp_path)
    certificates.issue("server")
    certificates.issue("worker", subject="/O=shop/CN=worker")
    node = own_node(*certificates.conf(), "ssl_options.verify = verify_peer")
    options = pika.SSLOptions(certificates.context("worker"), "localhost")
    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", certificates.port, ssl_options=options)):
        columns = ("ssl_protocol", "ssl_cipher", "peer_cert_subject", "peer_cert_issuer")
        expected = ["tlsv1.3", "aes_256_gcm", "CN=worker,O=shop", "CN=ca"]
        wait_for(lambda: rows(node, "list_connections", *columns) == [expected])
        wait_for(lambda: [[row.get(key) for key in columns] for row in Api(node).get("connections")] == [expected], 15)
