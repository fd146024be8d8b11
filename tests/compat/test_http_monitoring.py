"""What probes, dashboards and strictly typed clients ask of the management HTTP API."""

import pytest
import requests
from amqp_helpers import Client
from node import wait_for
from pika.exceptions import ConnectionClosedByBroker
from test_http import Api

ENDPOINTS = """nodes/NODE/memory nodes/NODE/memory/relative healthchecks/node/NODE queues/detailed connections/username/guest
    users/without-permissions deprecated-features deprecated-features/used extensions all-configuration
    auth/hash_password/secret health/checks/metadata-store/initialized health/checks/protocol-listener/amqp,http
    health/checks/quorum-queues-without-elected-leaders/all-vhosts/""".split()
PROBES = "is-in-service ready-to-serve-clients below-node-connection-limit reached-target-cluster-size".split()


@pytest.fixture
def api(node):
    return Api(node)


@pytest.mark.parametrize("path", ENDPOINTS)
def test_an_endpoint_that_tools_call_answers_to_a_login_only(node, api, path):
    path = path.replace("NODE", api.get("overview")["node"])
    assert api.code("GET", path) == 200
    assert requests.get(f"{node.http}/api/{path}").status_code == 401


@pytest.mark.parametrize("path", ["version", *(f"health/checks/{probe}" for probe in PROBES)])
def test_a_probe_needs_no_login(node, path):
    assert requests.get(f"{node.http}/api/{path}").status_code == 200


def test_the_fields_that_strict_clients_require_are_there(node, api, mq):
    mq.consume(mq.queue())
    required = {
        "nodes": {"run_queue", "proc_total", "proc_used", "sockets_used", "rates_mode", "enabled_plugins"},
        "channels": {"messages_unconfirmed"},
        "consumers": {"consumer_timeout"},
    }
    for path, fields in required.items():
        wait_for(lambda: (rows := api.get(path)) and fields <= rows[0].keys(), 15)
    assert "RabbitMQ Management" in requests.get(f"{node.http}/api/overview").headers["www-authenticate"]


def test_nservicebus_finds_what_it_checks_at_start(api, name):
    assert api.get("overview")["disable_stats"] is False
    assert {flag["name"]: flag["state"] for flag in api.get("feature-flags")}["stream_queue"] == "enabled"
    path = f"queues/%2F/{name('q')}"
    api.ok("PUT", path, {"durable": True, "arguments": {"x-queue-type": "quorum", "x-dead-letter-exchange": ""}})
    wait_for(lambda: api.get(path).get("delivery_limit") == 20, 15)
    api.ok("PUT", f"policies/%2F/{name('p')}", {"pattern": name("q"), "definition": {"delivery-limit": -1}})
    wait_for(lambda: api.get(path)["delivery_limit"] == "unlimited", 15)
    api.ok("DELETE", f"policies/%2F/{name('p')}")
    api.ok("DELETE", path)


def test_the_overview_counts_connections_channels_and_queues_that_come_and_go(own_node):
    node = own_node()
    with node.connect() as connection:
        for channel in (connection.channel(), connection.channel()):
            channel.queue_declare("q", durable=True)
    expected = {
        "connection_created": 1,
        "channel_created": 2,
        "channel_closed": 2,
        "queue_declared": 2,
        "queue_created": 1,
    }
    wait_for(lambda: Api(node).code("GET", "overview") == 200, 20)
    wait_for(lambda: expected.items() <= Api(node).get("overview")["churn_rates"].items(), 20)
    if not node.is_rabbitmq:
        wait_for(lambda: Api(node).get("overview")["churn_rates"]["channel_created_details"]["rate"] > 0, 20)


def test_a_consumer_shows_its_timeout(own_node):
    node = own_node("consumer_timeout = 600000")
    channel = node.connect().channel()
    for queue, arguments in (("plain", {}), ("quick", {"x-consumer-timeout": 300000})):
        channel.queue_declare(queue, durable=True, arguments=arguments)
        channel.basic_consume(queue, print)
    wait_for(lambda: sorted(row["consumer_timeout"] for row in Api(node).get("consumers")) == [300000, 600000], 15)


def test_a_queue_shows_its_heads_timestamp_when_asked(api, mq):
    queue = mq.queue()
    mq.publish(queue, "a", timestamp=5)
    wait_for(lambda: api.get(f"queues/%2F/{queue}?columns=head_message_timestamp") == {"head_message_timestamp": 5}, 15)


def test_health_checks_fail_when_they_should(own_node):
    node = own_node("connection_max = 1")
    api = Api(node)
    assert api("GET", "health/checks/protocol-listener/amqp,mqtt").json()["missing"] == ["mqtt"]
    with node.connect():
        for check in ("below-node-connection-limit", "ready-to-serve-clients"):
            assert api.code("GET", f"health/checks/{check}") == 503
    wait_for(lambda: api.code("GET", "health/checks/ready-to-serve-clients") == 200)


@pytest.mark.beyond
def test_a_drained_broker_is_out_of_service(own_node):
    node = own_node()
    node.tool("rabbitmq-upgrade", "drain")
    assert Api(node).code("GET", "health/checks/is-in-service") == 503
    assert Api(node).get("nodes")[0]["being_drained"]


def test_a_users_connections_are_closed_by_that_user_or_an_administrator(own_node):
    node = own_node()
    api, mq = Api(node), Client(node)
    api.ok("PUT", "users/watcher", {"password": "secret", "tags": "management"})
    wait_for(lambda: api.get("connections/username/guest"), 15)
    if not node.is_rabbitmq:
        watcher = Api(node, "watcher", "secret")
        assert watcher.get("connections/username/guest") == []
        assert watcher.code("DELETE", "connections/username/guest") == 401
    api.ok("DELETE", "connections/username/guest")
    with pytest.raises(ConnectionClosedByBroker):
        mq.connection.sleep(10)


def test_users_without_permissions_are_listed_and_deleted_in_bulk(api, name):
    api.ok("PUT", f"users/{name('u')}", {"password": "secret", "tags": ""})
    listed = [user["name"] for user in api.get("users/without-permissions")]
    assert name("u") in listed and "guest" not in listed
    api.ok("POST", "users/bulk-delete", {"users": [name("absent"), name("u")]})
    assert api.code("GET", f"users/{name('u')}") == 404


def test_a_protected_vhost_is_not_deleted(api, name):
    path = f"vhosts/{name('v')}"
    api.ok("PUT", path, {})
    api.ok("POST", f"{path}/deletion/protection")
    assert api.get(path)["protected_from_deletion"] and api.code("DELETE", path) == 412
    api.ok("DELETE", f"{path}/deletion/protection")
    assert api.code("DELETE", path) == 204


def test_a_global_parameter_is_put_and_deleted(api, name):
    path = f"global-parameters/{name('p')}"
    assert [api.code("PUT", path, {"name": name("p"), "value": {"n": n}}) for n in (1, 2)] == [201, 204]
    assert api.get(path)["value"] == {"n": 2}
    assert [api.code("DELETE", path) for _ in range(2)] == [204, 404]


@pytest.mark.beyond
def test_global_parameters_are_bounded(own_node):
    api = Api(own_node())
    assert api.code("PUT", "global-parameters/large", {"value": "x" * 65536}) == 400
    api.ok("POST", "definitions", {"global_parameters": [{"name": f"p{n}", "value": n} for n in range(1000)]})
    assert [api.code("PUT", f"global-parameters/{name}", {"value": 0}) for name in ("p1", "more")] == [204, 400]


@pytest.mark.beyond
def test_clearing_the_clusters_name_restores_the_configured_one(own_node):
    api = Api(own_node("cluster_name = configured"))
    api.ok("PUT", "cluster-name", {"name": "other"})
    api.ok("DELETE", "global-parameters/cluster_name")
    assert api.get("cluster-name") == {"name": "configured"}


def test_the_console_and_api_can_live_under_a_path(own_node):
    node = own_node("management.path_prefix = /mq")
    page = requests.get(f"{node.http}/mq/")
    assert page.ok and "/mq/" in page.url and requests.get(f"{node.http}/mq").ok
    wait_for(lambda: requests.get(f"{node.http}/mq/api/overview", auth=("guest", "guest")).ok, 15)
    for path in ("/api/overview", "/mqapi/overview"):
        assert requests.get(node.http + path, auth=("guest", "guest")).status_code == 404
