"""Expiry at any position, delayed messages, retries, deduplication, and getting dead letters back."""

import json
import time

import pika
import pytest
from node import wait_for

pytestmark = pytest.mark.beyond

DAY_MS = 86_400_000


def send(channel, exchange, key, body, **properties):
    channel.basic_publish(exchange, key, body, pika.BasicProperties(delivery_mode=2, **properties), mandatory=True)


def confirming(connection):
    channel = connection.channel()
    channel.confirm_delivery()
    return channel


def ready(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


def take(channel, queue):
    """The next message as (method, properties, body), unacknowledged; waits for it."""
    return wait_for(lambda: (got := channel.basic_get(queue))[0] and got, 10)


def bodies(channel, queue):
    return [channel.basic_get(queue, auto_ack=True)[2] for _ in range(ready(channel, queue))]


def with_dead_letter_queue(channel, queue, dead, arguments=None):
    channel.queue_declare(dead, durable=True)
    channel.queue_declare(
        queue,
        durable=True,
        arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead, **(arguments or {})},
    )


def delayed_exchange(channel, exchange, queue):
    channel.exchange_declare(exchange, "x-delayed-message", durable=True, arguments={"x-delayed-type": "direct"})
    channel.queue_declare(queue, durable=True)
    channel.queue_bind(queue, exchange, "k")


def listing(node, *command):
    return json.loads(node.ctl(*command, "--formatter", "json").stdout)


@pytest.fixture
def channel(connection):
    return confirming(connection)


@pytest.mark.parametrize("mode", ["default", "lazy"])
def test_a_short_ttl_expires_behind_a_long_one(channel, name, mode):
    with_dead_letter_queue(channel, name("q"), name("dead"), {"x-queue-mode": mode})
    for body, ttl in ((b"hour", "3600000"), (b"forever", None), (b"second", "900"), (b"soon", "100")):
        send(channel, "", name("q"), body, expiration=ttl)
    wait_for(lambda: ready(channel, name("dead")) == 2)
    assert bodies(channel, name("dead")) == [b"soon", b"second"]
    assert bodies(channel, name("q")) == [b"hour", b"forever"]


def test_delayed_messages_arrive_in_order_of_their_due_time_and_never_early(channel, name):
    delayed_exchange(channel, name("x"), name("q"))
    began = time.monotonic()
    for delay in (60 * DAY_MS, 1500, 700):
        send(channel, name("x"), "k", str(delay), headers={"x-delay": delay})
    for delay in (700, 1500):
        _, properties, body = take(channel, name("q"))
        assert (body, properties.headers["x-delay"]) == (str(delay).encode(), -delay)
        assert time.monotonic() - began >= delay / 1000
    assert ready(channel, name("q")) == 0


def test_a_delay_survives_two_crashes(own_node):
    node = own_node()
    channel = confirming(node.connect())
    delayed_exchange(channel, "later", "q")
    began = time.monotonic()
    send(channel, "later", "k", b"check order 17", headers={"x-delay": 3000})
    for _ in range(2):
        node.kill()
        node.resume()
    channel = node.connect().channel()
    assert take(channel, "q")[2] == b"check order 17"
    assert time.monotonic() - began >= 3
    assert ready(channel, "q") == 0


def test_a_delayed_message_can_be_listed_and_cancelled(node, channel, name):
    delayed_exchange(channel, name("x"), name("q"))
    for order in ("paid", "unpaid"):
        send(channel, name("x"), "k", order, message_id=order, headers={"x-delay": 2000})
    assert {row["message_id"] for row in listing(node, "list_delayed", name("x"))} == {"paid", "unpaid"}
    node.ctl("cancel_delayed", name("x"), "--message-id", "paid")
    assert take(channel, name("q"))[2] == b"unpaid"
    assert listing(node, "list_delayed", name("x")) == []


def test_a_failing_message_backs_off_without_holding_up_the_queue_and_is_then_dead_lettered(channel, name):
    retry = {
        "x-delayed-retry-type": "all",
        "x-delayed-retry-min": 300,
        "x-delayed-retry-max": 5000,
        "x-delivery-limit": 2,
    }
    with_dead_letter_queue(channel, name("q"), name("dead"), retry)
    send(channel, "", name("q"), b"poison")
    method, _, _ = take(channel, name("q"))
    for attempt in (1, 2):
        returned = time.monotonic()
        channel.basic_nack(method.delivery_tag, requeue=True)
        channel.basic_publish("", name("q"), b"healthy")
        assert channel.basic_get(name("q"), auto_ack=True)[2] == b"healthy"
        method, properties, body = take(channel, name("q"))
        assert (body, properties.headers["x-delivery-count"]) == (b"poison", attempt)
        assert time.monotonic() - returned >= 0.3 * attempt
    channel.basic_nack(method.delivery_tag, requeue=True)
    assert take(channel, name("dead"))[1].headers["x-death"][0]["reason"] == "delivery_limit"


def test_a_repeated_message_id_is_confirmed_and_dropped_even_after_a_crash(own_node):
    node = own_node()
    channel = confirming(node.connect())
    channel.queue_declare(
        "q",
        durable=True,
        arguments={"x-message-deduplication": True, "x-deduplication-key": "message-id", "x-cache-ttl": 60_000},
    )
    send(channel, "", "q", b"first", message_id="17")
    send(channel, "", "q", b"again", message_id="17")
    assert bodies(channel, "q") == [b"first"]
    send(channel, "", "q", b"other", message_id="18")
    node.kill()
    node.resume()
    channel = confirming(node.connect())
    send(channel, "", "q", b"yet again", message_id="17")
    assert bodies(channel, "q") == [b"other"]


def test_peek_changes_nothing(node, channel, name):
    channel.queue_declare(name("q"), durable=True)
    for body in ("one", "two", "three"):
        send(channel, "", name("q"), body)
    assert [row["payload"] for row in listing(node, "peek", name("q"), "--count", "2")] == ["one", "two"]
    method, _, body = take(channel, name("q"))
    assert (body, method.redelivered, method.message_count) == (b"one", False, 2)


def test_replay_returns_the_chosen_dead_letters_to_their_own_queues(node, channel, name):
    for queue in (name("sms"), name("mail")):
        with_dead_letter_queue(channel, queue, name("dead"))
        send(channel, "", queue, queue)
        channel.basic_reject(take(channel, queue)[0].delivery_tag, requeue=False)
    send(channel, "", name("sms"), b"stale", expiration="1")
    wait_for(lambda: ready(channel, name("dead")) == 3)
    node.ctl("replay", name("dead"), "--dry-run")
    assert ready(channel, name("dead")) == 3
    node.ctl("replay", name("dead"), "--reason", "rejected")
    assert [bodies(channel, name(queue)) for queue in ("sms", "mail", "dead")] == [
        [name("sms").encode()],
        [name("mail").encode()],
        [b"stale"],
    ]


def test_a_dead_letter_with_nowhere_to_go_is_kept_and_the_fault_is_named(own_node):
    node = own_node()
    channel = confirming(node.connect())
    channel.queue_declare("payments", durable=True, arguments={"x-dead-letter-exchange": "mistyped"})
    report = node.ctl("check_topology", code=None)
    assert report.returncode != 0 and "payments" in report.stdout and "mistyped" in report.stdout
    send(channel, "", "payments", b"paid")
    channel.basic_reject(take(channel, "payments")[0].delivery_tag, requeue=False)
    wait_for(
        lambda: {"name": "leveret.undeliverable", "messages": 1} in listing(node, "list_queues", "name", "messages")
    )
    node.ctl("replay", "leveret.undeliverable")
    assert bodies(channel, "payments") == [b"paid"]


def test_a_worker_that_also_publishes_can_still_acknowledge_during_an_alarm(own_node):
    node = own_node()
    connection = node.connect()
    worker = connection.channel()
    worker.queue_declare("in", durable=True)
    worker.queue_declare("out", durable=True)
    worker.basic_publish("", "in", b"job")
    method, _, _ = take(worker, "in")
    results = connection.channel()
    node.ctl("set_vm_memory_high_watermark", "0")
    results.basic_publish("", "out", b"result")
    worker.basic_ack(method.delivery_tag)

    def depths():
        return {row["name"]: row["messages"] for row in listing(node, "list_queues", "name", "messages")}

    wait_for(lambda: depths() == {"in": 0, "out": 0})
    node.ctl("set_vm_memory_high_watermark", "0.4")
    wait_for(lambda: depths() == {"in": 0, "out": 1})
