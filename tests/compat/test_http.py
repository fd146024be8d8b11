"""The part of the management HTTP API that provisioning, autoscaling and monitoring tools call."""

import base64
import hashlib
import json
import re
import time
from pathlib import Path
from urllib.parse import quote, urljoin

import pika
import pytest
import requests
from node import wait_for
from pika.exceptions import AMQPConnectionError, ConnectionClosedByBroker

SAMPLES = Path(__file__).resolve().parent / "samples"
EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


class Api:
    def __init__(self, node, user="guest", password="guest"):
        self.node, self.auth = node, (user, password)

    def __call__(self, method, path, body=None, **options):
        return requests.request(
            method, f"{self.node.http}/api/{path}", json=body, auth=self.auth, timeout=30, **options
        )

    def code(self, *request, **options):
        return self(*request, **options).status_code

    def ok(self, method, path, body=None):
        response = self(method, path, body)
        assert response.ok, f"{response.status_code} {response.text}"
        return response.json() if response.content else None

    def get(self, path):
        return self.ok("GET", path)

    def until(self, path, condition):
        """Counters may lag, and be absent at first."""
        deadline = time.monotonic() + 30
        while True:
            response = self("GET", path)
            try:
                if condition(response.json()):
                    return response.json()
            except (LookupError, ValueError):
                pass
            assert time.monotonic() < deadline, f"{response.status_code} {response.text}"
            time.sleep(0.25)

    def publish(self, vhost, key, payload, exchange="amq.default", encoding="string", **properties):
        body = {"routing_key": key, "payload": payload, "payload_encoding": encoding, "properties": properties}
        return self.ok("POST", f"exchanges/{vhost}/{exchange}/publish", body)

    def take(self, vhost, queue, ackmode="ack_requeue_false", **more):
        return self.ok(
            "POST", f"queues/{vhost}/{queue}/get", {"count": 10, "ackmode": ackmode, "encoding": "auto", **more}
        )

    def user(self, name, tags, vhost=None, permissions=EVERYTHING):
        self.ok("PUT", f"users/{name}", {"password": "secret", "tags": tags})
        if vhost:
            self.ok("PUT", f"permissions/{vhost}/{name}", permissions)
        return Api(self.node, name, "secret")


def has(found, **fields):
    """Also tells true from 1 and 1 from 1.0, as clients in typed languages do."""
    return all(found[key] == value and type(found[key]) is type(value) for key, value in fields.items())


def names(items):
    return [item["name"] for item in items]


@pytest.fixture
def api(node):
    return Api(node)


@pytest.fixture
def v(api, name):
    """A new vhost. Whoever creates one through the API gets every permission on it."""
    api.ok("PUT", f"vhosts/{name('v')}")
    yield name("v")
    api("DELETE", f"vhosts/{name('v')}")


# Authentication and tags


def test_credentials_are_required(node, api):
    anonymous = requests.get(f"{node.http}/api/overview", timeout=30)
    assert anonymous.status_code == 401 and anonymous.headers["WWW-Authenticate"].startswith("Basic ")
    assert (
        Api(node, "guest", "wrong").code("GET", "overview")
        == Api(node, "nobody").code("GET", "health/checks/alarms")
        == 401
    )
    assert has(api.get("whoami"), name="guest", tags=["administrator"])


@pytest.mark.parametrize(
    "tag, allowed",
    [
        ("team-a", ""),
        ("management", "queues declare"),
        ("policymaker", "queues declare policy"),
        ("monitoring", "queues declare nodes"),
        ("administrator", "queues declare policy nodes users definitions"),
    ],
)
def test_what_each_tag_allows_and_the_rest_is_401(api, v, name, tag, allowed):
    user = api.user(name("u"), tag, v)
    codes = {path: user.code("GET", path) for path in ("queues", "nodes", "users", "definitions")}
    codes["declare"] = user.code("PUT", f"queues/{v}/q", {"durable": True})
    codes["policy"] = user.code("PUT", f"policies/{v}/p", {"pattern": "q", "definition": {"max-length": 1}})
    assert {what for what, code in codes.items() if code < 300} == set(allowed.split())
    assert set(codes.values()) <= {200, 201, 401}


def test_users_see_only_their_vhosts_and_act_within_their_permissions(api, v, name):
    api.ok("PUT", f"queues/{v}/theirs", {"durable": True})
    api.ok("PUT", f"queues/%2F/{name('hidden')}", {"durable": True})
    user = api.user(name("u"), "management", v, {"configure": "^mine", "write": "", "read": "^mine"})
    assert (names(user.get("vhosts")), names(user.get("queues"))) == ([v], ["theirs"])
    assert user.code("PUT", f"queues/{v}/mine", {"durable": True}) == 201
    assert (
        user.code("GET", "queues/%2F")
        == user.code("DELETE", f"queues/{v}/theirs")
        == user.code("DELETE", f"queues/{v}/theirs/contents")
        == 401
    )
    assert (
        user.code("POST", f"queues/{v}/theirs/get", {"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"})
        == 401
    )


def test_other_users_connections_are_for_monitors_to_see_and_administrators_to_close(node, api, v, name):
    connection = node.connect(v)
    (found,) = api.until(f"vhosts/{v}/connections", len)
    plain, monitor = api.user(name("plain"), "management", v), api.user(name("monitor"), "monitoring")
    monitor.until("connections", lambda all_: found["name"] in names(all_))
    assert plain.get("connections") == [] and monitor.code("DELETE", f"connections/{quote(found['name'])}") == 401
    connection.channel().close()


def test_a_monitor_lists_the_queues_only_of_vhosts_where_it_has_permissions(api, name, mq):
    queue, monitor = mq.queue(), api.user(name("monitor"), "monitoring")
    assert [monitor.get(path) for path in ("queues", "exchanges", "bindings", "policies")] == [[]] * 4
    assert monitor.code("GET", f"queues/%2F/{queue}") == 401
    api.ok("PUT", f"permissions/%2F/{name('monitor')}", dict.fromkeys(["configure", "write", "read"], "^$"))
    assert monitor.code("GET", f"queues/%2F/{queue}") == 200


# Monitoring


def test_overview_and_nodes(node, api):
    overview = api.until("overview", lambda o: o["object_totals"]["exchanges"] >= 6)
    assert re.fullmatch(r"4\.\d+\.\d+", overview["rabbitmq_version"]) and overview["management_version"]
    assert set(overview["object_totals"]) >= {"connections", "channels", "exchanges", "queues", "consumers"}
    assert {"queue_totals", "message_stats"} <= set(overview) and overview["cluster_name"] == api.get("cluster-name")[
        "name"
    ]
    assert any(has(one, protocol="amqp", port=node.port) for one in overview["listeners"])
    assert set(names(overview["exchange_types"])) >= {"direct", "fanout", "topic", "headers"}
    (one,) = api.until("nodes", lambda nodes: nodes[0]["mem_used"] > 0)
    assert has(
        one,
        name=overview["node"],
        running=True,
        mem_alarm=False,
        disk_free_alarm=False,
        disk_free_limit=50_000_000,
        partitions=[],
    )
    assert (
        one["mem_used"] < one["mem_limit"]
        and 0 < one["fd_used"] < one["fd_total"]
        and one["disk_free"] > 0
        and one["uptime"] > 0
    )
    assert api.get(f"nodes/{one['name']}")["name"] == one["name"]


def test_queue_counters(node, api, v):
    channel = node.connect(v).channel()
    channel.queue_declare("q", durable=True)
    for _ in range(6):
        channel.basic_publish("", "q", b"1234")
    channel.basic_qos(prefetch_count=2)
    channel.basic_ack(next(channel.consume("q"))[0].delivery_tag)
    counts = {"messages": 5, "messages_ready": 3, "messages_unacknowledged": 2}
    queue = api.until(
        f"queues/{v}/q",
        lambda q: (
            has(q, **counts, consumers=1, message_bytes=20)
            and has(q["message_stats"], publish=6, deliver_get=3, ack=1)
            and q["consumer_details"]
        ),
    )
    assert isinstance(queue["message_stats"]["publish_details"]["rate"], float) and has(
        queue, state="running", policy=None
    )
    assert has(queue["consumer_details"][0], prefetch_count=2, ack_required=True, queue={"name": "q", "vhost": v})
    api.until("queues", lambda queues: any(q["vhost"] == v and has(q, name="q", **counts) for q in queues))
    api.until(f"vhosts/{v}", lambda vhost: has(vhost, **counts))
    api.until("overview", lambda overview: overview["queue_totals"]["messages_unacknowledged"] >= 2)


def test_connections_channels_consumers_and_closing_with_a_reason(node, api, v):
    connection = node.connect(v, client_properties={"connection_name": "mailer"})
    channel = connection.channel(3)
    channel.queue_declare("q", durable=True)
    channel.basic_consume("q", lambda *_: None, auto_ack=True, consumer_tag="c1")
    (found,) = api.until(f"vhosts/{v}/connections", lambda found: has(found[0], state="running", channels=1))
    assert has(
        found,
        user="guest",
        vhost=v,
        peer_host="127.0.0.1",
        port=node.port,
        protocol="AMQP 0-9-1",
        user_provided_name="mailer",
    )
    assert found["client_properties"]["capabilities"]["basic.nack"] is True and found["name"] in names(
        api.get("connections")
    )
    api.until(
        "channels",
        lambda all_: any(
            one["name"] == f"{found['name']} (3)" and has(one, number=3, consumer_count=1) for one in all_
        ),
    )
    api.until(
        f"consumers/{v}",
        lambda all_: (
            has(all_[0], consumer_tag="c1", ack_required=False)
            and all_[0]["channel_details"]["connection_name"] == found["name"]
        ),
    )
    assert api.code("DELETE", f"connections/{quote(found['name'])}", headers={"X-Reason": "redeploy"}) == 204
    with pytest.raises(ConnectionClosedByBroker, match="320.*redeploy"):
        connection.sleep(10)


def test_health_checks(node, api):
    for check in (
        "alarms",
        "local-alarms",
        "virtual-hosts",
        "node-is-quorum-critical",
        "ready-to-serve-clients",
        f"port-listener/{node.port}",
        "protocol-listener/amqp",
    ):
        assert api.get(f"health/checks/{check}")["status"] == "ok"
    assert api.get("aliveness-test/%2F") == api.get("healthchecks/node") == {"status": "ok"}
    for check in ("port-listener/1", "protocol-listener/mqtt"):
        response = api("GET", f"health/checks/{check}")
        assert (response.status_code, response.json()["status"]) == (503, "failed")


def test_an_alarm_fails_its_health_check(own_node):
    api = Api(own_node("disk_free_limit.absolute = 9000000GB"))
    failed = api.until("health/checks/alarms", lambda check: check["status"] == "failed")
    assert [alarm["resource"] for alarm in failed["alarms"]] == ["disk space"] and api.code(
        "GET", "health/checks/local-alarms"
    ) == 503
    api.until("nodes", lambda nodes: has(nodes[0], disk_free_alarm=True, mem_alarm=False))


def test_pagination_filters_sorting_and_columns(api, v):
    for queue in ("job.3", "job.1", "mail", "job.2", "jobs"):
        api.ok("PUT", f"queues/{v}/{queue}", {"durable": True})
    page = api.get(f"queues/{v}?page=2&page_size=2&name=job.&sort=name")
    assert has(page, page=2, page_size=2, page_count=2, item_count=1, filtered_count=3, total_count=5) and names(
        page["items"]
    ) == ["job.3"]
    assert names(api.get(f"queues/{v}?page=1&use_regex=true&name=^(mail|job.)$")["items"]) == ["jobs", "mail"]
    assert has(api.get(f"queues/{v}?page=1&name=absent"), items=[], page_count=0, page_size=100)
    assert api.get(f"queues/{v}?columns=name,durable&sort=name&sort_reverse=true")[:2] == [
        {"name": n, "durable": True} for n in ("mail", "jobs")
    ]
    assert [api.code("GET", f"queues/{v}?{query}") for query in ("page=2", "page=0", "page=1&page_size=501")] == [
        400
    ] * 3


def test_errors_are_json_with_the_right_status(api, v):
    for request in (
        ("GET", "queues/absent"),
        ("GET", f"queues/{v}/absent"),
        ("DELETE", f"exchanges/{v}/absent"),
        ("GET", "users/absent"),
        ("GET", "absent"),
    ):
        response = api(*request)
        assert (response.status_code, response.json()) == (404, {"error": "Object Not Found", "reason": "Not Found"}), (
            request
        )
        assert response.headers["Content-Type"].startswith("application/json")
    assert api.code("PUT", "queues/absent/q", {"durable": True}) == 404 and api.code("POST", "overview", {}) == 405
    response = api("PUT", f"queues/{v}/q", data="{oops")
    assert (response.status_code, response.json()["error"]) == (400, "bad_request")


# Topology


def test_a_queue_is_created_with_201_repeated_with_204_and_contradicted_with_400(api, v):
    path, body = (
        f"queues/{v}/{quote('a/b c+d', safe='')}",
        {"durable": True, "auto_delete": False, "arguments": {"x-message-ttl": 60000}},
    )
    assert [api.code("PUT", path, body) for _ in range(2)] == [201, 204]
    arguments = {"x-message-ttl": 60000, "x-queue-type": "classic"}
    assert has(
        api.get(path),
        name="a/b c+d",
        vhost=v,
        type="classic",
        durable=True,
        auto_delete=False,
        exclusive=False,
        arguments=arguments,
    )
    conflict = api("PUT", path, {**body, "arguments": {"x-message-ttl": 1}})
    assert conflict.status_code == 400 and "inequivalent arg 'x-message-ttl'" in conflict.json()["reason"]
    api.node.connect(v).channel().queue_declare("a/b c+d", durable=True, arguments=body["arguments"])
    assert [api.code("DELETE", path) for _ in range(2)] == [204, 404]


def test_bodies_are_json_whatever_curl_calls_them(api, v):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert api.code("PUT", f"exchanges/{v}/x", data='{"type":"fanout"}', headers=form) == 201
    assert has(
        api.get(f"exchanges/{v}/x"), type="fanout", durable=False, auto_delete=False, internal=False, arguments={}
    )


def test_bad_queue_arguments_create_nothing(api, v):
    assert api.code("PUT", f"queues/{v}/q", {"durable": True, "arguments": {"x-message-ttl": "soon"}}) == 400
    assert api.code("PUT", f"queues/{v}/amq.q", {"durable": True}) == 401 and api.get(f"queues/{v}") == []


def test_deleting_an_exchange_can_be_guarded_and_takes_its_bindings(api, v):
    api.ok("PUT", f"exchanges/{v}/x", {"type": "direct"})
    api.ok("PUT", f"queues/{v}/q", {"durable": True})
    api.ok("POST", f"bindings/{v}/e/x/q/q", {})
    assert [api.code("DELETE", f"exchanges/{v}/x{query}") for query in ("?if-unused=true", "")] == [400, 204]
    assert [one["source"] for one in api.get(f"bindings/{v}")] == [""]


def test_exchanges(api, v):
    path, body = (
        f"exchanges/{v}/x",
        {"type": "topic", "durable": True, "internal": True, "arguments": {"alternate-exchange": "rest"}},
    )
    assert [api.code("PUT", path, one) for one in (body, body, {**body, "type": "fanout"})] == [201, 204, 400]
    assert has(api.get(path), name="x", vhost=v, auto_delete=False, **body)
    assert has(api.get(f"exchanges/{v}/amq.default"), name="", type="direct") and {"", "amq.topic", "x"} <= set(
        names(api.get(f"exchanges/{v}"))
    )
    assert api.code("PUT", f"exchanges/{v}/y", {"type": "nonsense"}) == 400
    assert (
        api.code("DELETE", f"exchanges/{v}/amq.direct")
        == api.code("PUT", f"exchanges/{v}/amq.new", {"type": "direct"})
        == 401
    )
    assert [api.code("DELETE", path) for _ in range(2)] == [204, 404]


@pytest.mark.parametrize(
    "key, address",
    [("order.#", "order.%23"), ("order.#", "order.%2523"), ("a b", "a+b"), ("a b", "a%20b"), ("a~b", "a%257Eb")],
)
def test_a_binding_is_deleted_by_its_routing_key_escaped_once_or_twice(api, v, key, address):
    api.ok("PUT", f"queues/{v}/q", {"durable": True})
    path = f"bindings/{v}/e/amq.topic/q/q"
    api.ok("POST", path, {"routing_key": key})
    assert (api.code("DELETE", f"{path}/{address}"), api.get(path)) == (204, [])


def test_bindings_are_addressed_by_their_properties_key(api, v):
    api.ok("PUT", f"queues/{v}/q", {"durable": True})
    path = f"bindings/{v}/e/amq.topic/q/q"
    made = [
        api("POST", path, body) for body in ({}, {"routing_key": "a.#"}, {"routing_key": "a.#", "arguments": {"n": 1}})
    ]
    assert [response.status_code for response in made] == [201] * 3
    keyed, with_arguments, plain = sorted(api.get(path), key=lambda one: one["properties_key"])
    assert (plain["properties_key"], keyed["properties_key"]) == ("~", "a.%23") and with_arguments[
        "properties_key"
    ].startswith("a.%23~")
    assert has(
        with_arguments,
        source="amq.topic",
        vhost=v,
        destination="q",
        destination_type="queue",
        routing_key="a.#",
        arguments={"n": 1},
    )
    assert sorted(one["source"] for one in api.get(f"queues/{v}/q/bindings")) == [""] + ["amq.topic"] * 3
    assert (
        requests.delete(urljoin(made[2].url, made[2].headers["Location"]), auth=api.auth, timeout=30).status_code == 204
    )
    assert [api.code("DELETE", f"{path}/a.%2523") for _ in range(2)] == [204, 404]
    assert api.get(path) == [plain] and api.code("POST", f"bindings/{v}/e/amq.topic/q/absent", {}) == 404


def test_exchange_to_exchange_bindings_route(api, v):
    api.ok("PUT", f"queues/{v}/q", {"durable": True})
    api.ok("POST", f"bindings/{v}/e/amq.fanout/q/q", {})
    api.ok("POST", f"bindings/{v}/e/amq.topic/e/amq.fanout", {"routing_key": "a.*"})
    assert [api.publish(v, key, "x", "amq.topic") for key in ("a.b", "b.a")] == [{"routed": True}, {"routed": False}]
    (binding,) = api.get(f"exchanges/{v}/amq.topic/bindings/source")
    assert has(binding, destination="amq.fanout", destination_type="exchange") and api.get(
        f"exchanges/{v}/amq.fanout/bindings/destination"
    ) == [binding]


# Messages


def test_a_published_message_reaches_amqp_with_its_properties(node, api, v):
    api.ok("PUT", f"queues/{v}/q", {"durable": True})
    properties = {
        "delivery_mode": 2,
        "priority": 3,
        "timestamp": 5,
        "content_type": "image/png",
        "headers": {"n": 1, "deep": {"list": [True, "x"]}},
    }
    assert api.publish(v, "q", "/wAB", encoding="base64", **properties) == {"routed": True}
    _, received, body = node.connect(v).channel().basic_get("q")
    assert body == b"\xff\x00\x01" and has(vars(received), **properties)
    assert api.code("POST", f"exchanges/{v}/amq.default/publish", {"routing_key": "q"}) == 400
    assert (
        api.code(
            "POST",
            f"exchanges/{v}/absent/publish",
            {"routing_key": "", "payload": "", "payload_encoding": "string", "properties": {}},
        )
        == 404
    )


def test_get_peeks_in_order_and_encodes_what_is_not_text(node, api, v):
    channel = node.connect(v).channel()
    channel.confirm_delivery()
    channel.queue_declare("q", durable=True)
    channel.basic_publish("", "q", "héllo".encode(), pika.BasicProperties(message_id="m1", headers={"n": 1}))
    channel.basic_publish("", "q", b"\xff\x00\x01")
    text, binary = api.take(v, "q", "ack_requeue_true")
    assert has(
        text,
        payload="héllo",
        payload_encoding="string",
        payload_bytes=6,
        message_count=1,
        redelivered=False,
        exchange="",
        routing_key="q",
    )
    assert text["properties"] == {"message_id": "m1", "headers": {"n": 1}} and has(
        binary, payload="/wAB", payload_encoding="base64", message_count=0
    )
    wait_for(lambda: channel.queue_declare("q", passive=True).method.message_count == 2)
    (cut,) = api.take(v, "q", count=1, encoding="base64", truncate=1)
    assert has(cut, payload="aA==", payload_bytes=6, redelivered=True)
    assert (len(api.take(v, "q")), api.take(v, "q")) == (1, [])


def test_get_can_dead_letter(api, v):
    api.ok("PUT", f"queues/{v}/dead", {"durable": True})
    api.ok(
        "PUT",
        f"queues/{v}/q",
        {"durable": True, "arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}},
    )
    api.publish(v, "q", "poison")
    api.take(v, "q", "reject_requeue_false")
    (message,) = wait_for(lambda: api.take(v, "dead"))
    assert has(message["properties"]["headers"]["x-death"][0], queue="q", reason="rejected", count=1)


def test_purge_and_guarded_delete(api, v):
    api.ok("PUT", f"queues/{v}/q", {"durable": True})
    api.publish(v, "q", "x")
    assert api.code("DELETE", f"queues/{v}/q?if-empty=true") == 400
    assert api.code("DELETE", f"queues/{v}/q/contents") == api.code("DELETE", f"queues/{v}/q?if-empty=true") == 204
    assert api.code("DELETE", f"queues/{v}/q/contents") == 404


# Users, vhosts, policies, definitions


def test_users_take_tags_in_either_form_and_store_a_salted_hash(api, name):
    path = f"users/{name('u')}"
    assert api.code("PUT", path, {"password": "one"}) == 400
    assert api.code("PUT", path, {"password": "one", "tags": "monitoring, team-a"}) == 201
    assert has(
        api.get(path), name=name("u"), tags=["monitoring", "team-a"], hashing_algorithm="rabbit_password_hashing_sha256"
    )
    assert api.code("PUT", path, {"password": "two", "tags": ["management"]}) == 204
    stored = base64.b64decode(api.get(path)["password_hash"])
    assert stored[4:] == hashlib.sha256(stored[:4] + b"two").digest()
    assert [Api(api.node, name("u"), password).code("GET", "whoami") for password in ("one", "two")] == [401, 200]
    assert [api.code("DELETE", path) for _ in range(2)] == [204, 404]


def test_a_user_put_with_no_password_has_none(api, name):
    def logs_in():
        return Api(api.node, name("u"), "old").code("GET", "whoami") == 200

    path = f"users/{name('u')}"
    assert api.code("PUT", path, {"tags": "management"}) == 201
    assert Api(api.node, name("u"), "").code("GET", "whoami") == 401
    for method, target, body in [
        ("PUT", path, {"tags": "management"}),
        ("POST", "definitions", {"users": [{"name": name("u"), "tags": "management"}]}),
    ]:
        api.ok("PUT", path, {"password": "old", "tags": "management"})
        assert logs_in()
        api.ok(method, target, body)
        assert not logs_in()


@pytest.mark.beyond
def test_keep_password_changes_only_a_users_tags(api, name):
    path = f"users/{name('u')}?keep_password=true"
    assert api.code("PUT", path, {"tags": ""}) == 400
    api.ok("PUT", path, {"password": "old", "tags": ""})
    api.ok("PUT", path, {"tags": "monitoring"})
    assert Api(api.node, name("u"), "old").get("whoami")["tags"] == ["monitoring"]


def test_a_user_made_from_a_hash_logs_in_while_permitted(node, api, v, name):
    hashed = base64.b64encode(b"salt" + hashlib.sha512(b"saltsecret").digest()).decode()
    api.ok(
        "PUT",
        f"users/{name('u')}",
        {"password_hash": hashed, "hashing_algorithm": "rabbit_password_hashing_sha512", "tags": ""},
    )
    path = f"permissions/{v}/{name('u')}"
    assert [api.code("PUT", path, body) for body in ({"read": ".*"}, EVERYTHING, EVERYTHING)] == [400, 201, 204]
    assert api.code("PUT", f"permissions/{v}/absent", EVERYTHING) == 400
    assert (
        [api.get(path)] == api.get(f"users/{name('u')}/permissions") == [{"user": name("u"), "vhost": v, **EVERYTHING}]
    )
    node.connect(v, name("u"), "secret").close()
    assert (api.code("DELETE", path), api.code("GET", path)) == (204, 404)
    with pytest.raises(AMQPConnectionError):
        node.connect(v, name("u"), "secret")


def test_vhosts(api, name):
    path = f"vhosts/{name('eu%2Fshop')}"
    assert api.code("PUT", path) == 201
    assert api.code("PUT", path, {"description": "Shop", "tags": "qa,eu", "default_queue_type": "quorum"}) == 204
    assert has(
        api.get(path),
        name=name("eu/shop"),
        description="Shop",
        tags=["qa", "eu"],
        default_queue_type="quorum",
        tracing=False,
    )
    assert api.get(f"{path}/permissions") == [{"vhost": name("eu/shop"), "user": "guest", **EVERYTHING}]
    assert [api.code("DELETE", path) for _ in range(2)] == [204, 404]


def test_policies_show_on_the_queues_they_govern(api, v):
    api.ok("PUT", f"queues/{v}/q", {"durable": True})
    body = {"pattern": "^q$", "definition": {"max-length": 5, "message-ttl": 1000}}
    assert [api.code("PUT", f"policies/{v}/p", one) for one in (body, body, {**body, "definition": {"colour": 1}})] == [
        201,
        204,
        400,
    ]
    assert (
        api.get(f"policies/{v}")
        == [api.get(f"policies/{v}/p")]
        == [{"vhost": v, "name": "p", "apply-to": "all", "priority": 0, **body}]
    )
    api.ok("PUT", f"operator-policies/{v}/cap", {"pattern": "", "apply-to": "queues", "definition": {"max-length": 2}})
    api.until(
        f"queues/{v}/q",
        lambda q: has(
            q, policy="p", operator_policy="cap", effective_policy_definition={"max-length": 2, "message-ttl": 1000}
        ),
    )
    assert [api.code("DELETE", f"policies/{v}/p") for _ in range(2)] == [204, 404]


def test_one_vhosts_definitions_clone_it_under_another_name(api, v, name):
    api.ok("PUT", f"exchanges/{v}/x", {"type": "fanout", "durable": True})
    api.ok("PUT", f"queues/{v}/q", {"durable": True, "arguments": {"x-max-priority": 3}})
    api.ok("POST", f"bindings/{v}/e/x/q/q", {})
    api.ok("PUT", f"policies/{v}/p", {"pattern": "q", "definition": {"max-length": 1}})
    exported = api.get(f"definitions/{v}")
    assert "users" not in exported and names(exported["exchanges"]) == ["x"] and len(exported["bindings"]) == 1
    api.ok("PUT", f"vhosts/{name('copy')}")
    assert api.code("POST", f"definitions/{name('copy')}", exported) == 204
    assert [api.publish(name("copy"), "", text, "x") for text in "ab"] == [{"routed": True}] * 2
    assert ([one["payload"] for one in api.take(name("copy"), "q")], api.take(v, "q")) == (["b"], [])


def test_definitions_upload_as_a_form_file(api, v):
    text = json.dumps({"queues": [{"name": "q", "vhost": v, "durable": True, "auto_delete": False, "arguments": {}}]})
    assert api("POST", "definitions", files={"file": ("definitions.json", text)}).ok
    assert names(api.get(f"queues/{v}")) == ["q"]


def test_posted_definitions_are_in_force_when_the_reply_comes(own_node):
    api, sample = Api(own_node()), json.loads((SAMPLES / "definitions-4.2.json").read_text())
    assert api.code("POST", "definitions", {"queues": [{"name": "q", "vhost": "absent", "durable": True}]}) == 400
    assert api.code("POST", "definitions", sample) == 204
    admin = Api(api.node, "ops-admin", "tall-heron-42")
    assert admin.publish("billing%2Feu", "invoice", "x", "billing.commands") == {"routed": True}
    exported = admin.get("definitions")
    for kind in ("users", "vhosts", "queues", "policies"):
        assert sorted(names(exported[kind])) == sorted(names(sample[kind]))
