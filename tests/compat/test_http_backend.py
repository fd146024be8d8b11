"""Logins and permissions that a web service decides."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest
import requests
from node import wait_for
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker
from services import Service

APP = {"user": "app", "password": "plum & pear"}


def rules(path, asked):
    """`app` may do anything in `/`, but for whatever has `secret` in its name or routing key."""
    if path == "/user":
        return "allow management" if [asked["username"], asked.get("password")] == [*APP.values()] else "deny"
    return (
        "allow"
        if asked["vhost"] == "/" and "secret" not in asked.get("name", "") + asked.get("routing_key", "")
        else "deny"
    )


@pytest.fixture
def service():
    started = Service(rules)
    yield started
    started.close()


@pytest.fixture
def start(own_node, service, monkeypatch):
    monkeypatch.setenv("PLUGINS", "rabbitmq_auth_backend_http,rabbitmq_auth_backend_cache")
    paths = [f"auth_http.{name}_path = {service.url}/{name}" for name in ("user", "vhost", "resource", "topic")]
    return lambda *conf, backend="auth_backends.2 = http": own_node(
        "auth_backends.1 = internal", backend, *paths, *conf
    )


def refused(node, **login):
    try:
        node.connect(**login).close()
    except AMQPConnectionError:
        return True
    return False


def confirming(connection):
    channel = connection.channel()
    channel.confirm_delivery()
    return channel


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_the_service_decides_who_enters_which_vhost(start, service, method):
    node = start(f"auth_http.http_method = {method.lower()}")
    node.ctl("add_vhost", "other")
    logins = [APP, {**APP, "password": "wrong"}, {**APP, "vhost": "other"}]
    assert [refused(node, **login) for login in logins] == [False, True, True]
    assert {used for used, _, _ in service.requests} == {method}
    assert service.asked("/vhost")[0].items() >= {"username": "app", "ip": "127.0.0.1", "tags": "management"}.items()


def test_the_service_decides_on_each_resource_and_is_not_asked_for_each_message(start, service):
    connection = start().connect(**APP)
    channel = confirming(connection)
    queue = channel.queue_declare("", exclusive=True).method.queue
    channel.queue_bind(queue, "amq.topic", "order.*")
    for _ in range(20):
        channel.basic_publish("amq.topic", "order.paid", b"a")
    assert next(channel.consume(queue))[2] == b"a"
    assert [(one["resource"], one["name"], one["permission"]) for one in service.asked("/resource")] == [
        ("queue", queue, "configure"),
        ("queue", queue, "write"),
        ("exchange", "amq.topic", "read"),
        ("exchange", "amq.topic", "write"),
        ("queue", queue, "read"),
    ]
    topics = [(one["routing_key"], one["permission"], one["variable_map.username"]) for one in service.asked("/topic")]
    assert topics == [("order.*", "read", "app"), ("order.paid", "write", "app")]

    with pytest.raises(ChannelClosedByBroker, match="403"):
        connection.channel().queue_declare("secret", durable=True)
    with pytest.raises(ChannelClosedByBroker, match="403"):
        confirming(connection).basic_publish("amq.topic", "order.secret", b"")


@pytest.mark.parametrize("size", [0, 10, 300_000])
@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_message_that_waits_for_an_answer_arrives_once_and_whole(start, size, in_transaction):
    channel = start().connect(**APP).channel()
    channel.queue_declare("q", durable=True)
    if in_transaction:
        channel.tx_select()
    bodies = [bytes(range(250)) * (size // 250) + b"x" * (size % 250), b"next"]
    for body in bodies:
        channel.basic_publish("", "q", body)
    if in_transaction:
        channel.tx_commit()
    assert [channel.basic_get("q", auto_ack=True)[2] for _ in range(3)] == [*bodies, None]


def test_a_refusal_is_not_remembered(start, service):
    connection = start().connect(**APP)
    with pytest.raises(ChannelClosedByBroker, match="403"):
        connection.channel().queue_declare("secret", durable=True)
    service.answer = lambda *_: "allow"
    connection.channel().queue_declare("secret", durable=True)


@pytest.mark.beyond
def test_one_message_can_raise_only_so_many_questions(start, service):
    channel = confirming(start().connect(**APP))
    with pytest.raises(ChannelClosedByBroker, match="403"):
        channel.basic_publish("amq.topic", "a", b"", pika.BasicProperties(headers={"CC": [*map(str, range(200))]}))
    assert len(service.asked("/topic")) <= 64


@pytest.mark.beyond
def test_a_connection_remembers_only_so_many_answers(start, service):
    channel = start().connect(**APP).channel()
    channel.queue_declare("q", exclusive=True)
    for key in [*range(1100), 0]:
        channel.queue_bind("q", "amq.topic", str(key))
    assert len(service.asked("/topic")) == 1101


@pytest.mark.beyond
def test_the_service_gets_only_so_many_requests_at_once(start, service):
    node = start("auth_http.request_timeout = 60000", "handshake_timeout = 60000")
    service.awake.clear()
    with ThreadPoolExecutor(40) as pool:
        logins = [pool.submit(refused, node, **APP) for _ in range(40)]
        wait_for(lambda: len(service.requests) >= 32, 30)
        assert not refused(node)
        in_flight = len(service.requests)
        service.awake.set()
    assert (in_flight, any(login.result() for login in logins)) == (32, False)


@pytest.mark.beyond
def test_logins_that_wait_do_not_hold_up_an_open_connection(start, service):
    node, checked = start("auth_http.request_timeout = 60000", "handshake_timeout = 60000"), threading.Event()
    channel = node.connect(**APP).channel()
    service.answer = lambda path, asked: (path != "/user" or checked.wait(30)) and rules(path, asked)
    with ThreadPoolExecutor(40) as pool:
        logins = [pool.submit(refused, node, **APP) for _ in range(40)]
        wait_for(lambda: len(service.asked("/user")) > 32, 30)
        channel.queue_declare("q", exclusive=True)
        assert not any(login.done() for login in logins)
        checked.set()


def test_the_http_api_goes_by_the_service(start):
    node = start()
    node.ctl("add_vhost", "other")

    def call(method, path, body=None):
        return requests.request(method, f"{node.http}/api/{path}", json=body, auth=tuple(APP.values()))

    assert [vhost["name"] for vhost in call("GET", "vhosts").json()] == ["/"]
    put = [call("PUT", f"queues/{path}", {"durable": True}) for path in ("%2F/q", "%2F/secret", "other/q")]
    assert [reply.status_code for reply in put] == [201, 401, 401]
    message = {"properties": {}, "routing_key": "q", "payload": "a", "payload_encoding": "string"}
    assert call("POST", "exchanges/%2F/amq.default/publish", message).json() == {"routed": True}
    fetch = {"count": 5, "ackmode": "ack_requeue_false", "encoding": "auto"}
    assert [one["payload"] for one in call("POST", "queues/%2F/q/get", fetch).json()] == ["a"]
    assert call("GET", "users").status_code == 401


def test_the_service_can_check_passwords_for_internal_permissions(start, service):
    node = start("auth_backends.2.authz = internal", backend="auth_backends.2.authn = http")
    assert refused(node, **APP)
    node.ctl("add_user", "app", "unused")
    node.ctl("set_permissions", "app", "^secret$", "", "")
    node.connect(**APP).channel().queue_declare("secret", durable=True)
    assert not service.asked("/resource")


def test_the_cache_keeps_what_was_allowed_for_its_time(start, service):
    cached = ["auth_cache.cached_backend = http", "auth_cache.cache_ttl = 3000"]
    node = start(*cached, backend="auth_backends.2 = cache")
    wrong = {**APP, "password": "wrong"}
    assert not refused(node, **APP) and refused(node, **wrong)
    service.requests.clear()
    assert not refused(node, **APP) and refused(node, **wrong)
    assert [one["password"] for one in service.asked("/user")] == ["wrong"]
    service.answer = lambda *_: "deny"
    wait_for(lambda: refused(node, **APP), 30)


@pytest.mark.parametrize("answer", [(500, "allow"), (302, "allow"), "", "<html>allow</html>"], ids=str)
def test_an_answer_that_is_not_allow_refuses(start, service, answer):
    service.answer = lambda *_: answer
    assert refused(start(), **APP)


@pytest.mark.beyond
def test_an_answer_has_a_limit_of_size(start, service):
    service.answer = lambda *_: "allow" + " " * (2 << 20)
    assert refused(start(), **APP)


@pytest.mark.beyond
def test_a_service_that_hangs_or_is_gone_holds_up_nobody_else(start, service):
    node = start("auth_http.request_timeout = 3000", "log.level = debug")
    connection = node.connect(**APP)
    service.awake.clear()
    asked = len(service.requests)
    with ThreadPoolExecutor(9) as pool:
        logins = [pool.submit(refused, node, **APP) for _ in range(8)]
        declare = pool.submit(lambda: connection.channel().queue_declare("waits", durable=True))
        wait_for(lambda: len(service.requests) == asked + 9)
        node.connect().channel().queue_declare("goes on", durable=True)
        assert not declare.done()
        assert all(login.result() for login in logins) and declare.exception().reply_code == 403
    service.close()
    assert refused(node, **APP) and not refused(node)
    log = (node.dir / "out").read_text()
    assert "no answer came within 3s" in log and "plum" not in log
