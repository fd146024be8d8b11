"""Declaring, owning, expiring and deleting queues, and the arguments they take."""

import struct
import time

import pytest
from amqp_helpers import METHOD, QUIET, bodies, frame, publish, short, table, x
from node import wait_for
from pika import spec


def test_redeclaring_reports_ready_messages_and_consumers(mq):
    queue = mq.queue()
    mq.publish(queue, *"abc")
    mq.consume(queue, prefetch=1).take(1)
    again = mq.channel.queue_declare(queue, durable=True).method
    assert (again.queue, again.message_count, again.consumer_count) == (queue, 2, 1)


def test_redeclaring_with_other_flags_is_refused_unless_passive(mq):
    queue = mq.queue(max_length=5)
    for flags in ({"durable": False}, {"durable": True, "auto_delete": True}):
        with mq.refused(406):
            mq.channel.queue_declare(queue, arguments=x(max_length=5), **flags)
    assert (
        mq.channel.queue_declare(queue, passive=True, auto_delete=True, arguments=x(max_length=6)).method.queue == queue
    )


@pytest.mark.parametrize(
    "argument, value, different",
    [
        ("message_ttl", 60000, 60001),
        ("expires", 60000, 60001),
        ("max_length", 1, 2),
        ("max_length_bytes", 1, 2),
        ("max_priority", 1, 2),
        ("overflow", "reject-publish", "drop-head"),
        ("dead_letter_exchange", "one", "two"),
        ("single_active_consumer", True, False),
    ],
)
def test_redeclaring_with_other_arguments_is_refused(mq, argument, value, different):
    mq.queue(**{argument: value})
    mq.queue("plain")
    for stem, arguments in (("q", {argument: different}), ("q", {}), ("plain", {argument: value})):
        with mq.refused(406):
            mq.queue(stem, **arguments)
    mq.queue(**{argument: value}, made_up_by_the_client="is not compared")


def test_integer_arguments_are_the_same_in_every_width(mq, wire):
    mq.queue(max_length=2)
    wire.open()
    for octet, layout in zip("bBsuIil", "bBhHiIq"):
        for stem in ("q", f"first-{octet}"):
            arguments = table({"x-max-length": octet.encode() + struct.pack(f">{layout}", 2)})
            wire.send(frame(METHOD, 1, struct.pack(">HHH", 50, 10, 0) + short(mq.name(stem)) + b"\x02" + arguments))
            wire.expect(spec.Queue.DeclareOk)
        queue = mq.queue(f"first-{octet}", max_length=2)
        mq.publish(queue, *"abc")
        assert mq.bodies(queue) == ["b", "c"], octet


@pytest.mark.parametrize(
    "invalid",
    [
        [{"message_ttl": -1}, {"message_ttl": "1000"}, {"expires": 0}, {"expires": "1000"}],
        [{"max_length": -1}, {"max_length": "5"}, {"max_length_bytes": -1}, {"overflow": "drop-tail"}],
        [{"dead_letter_exchange": 1}, {"dead_letter_routing_key": "without an exchange"}],
        [{"max_priority": -1}, {"max_priority": 256}, {"max_priority": "5"}],
        [{"queue_mode": "sleepy"}, {"queue_type": "unheard-of"}, {"single_active_consumer": "yes"}],
    ],
    ids=["time", "length", "dead-letter", "priority", "kind"],
)
def test_invalid_arguments_are_refused_and_create_nothing(mq, name, invalid):
    for arguments in invalid:
        with mq.refused(406):
            mq.queue(**arguments)
        assert not mq.exists(name("q")), arguments


@pytest.mark.parametrize(
    "arguments",
    [{"queue_mode": "lazy"}, {"queue_mode": "default"}, {"queue_type": "classic"}, {"queue_type": "quorum"}],
    ids=lambda arguments: next(iter(arguments.values())),
)
def test_every_mode_and_type_is_a_fifo_queue(mq, arguments):
    queue = mq.queue(**arguments)
    mq.publish(queue, "a")
    mq.publish(queue, "b", delivery_mode=2)
    mq.publish(queue, "c")
    assert mq.queue(**arguments) == queue
    assert bodies(mq.consume(queue).take(3)) == ["a", "b", "c"]


def test_queue_type_defaults_to_classic_and_cannot_change(mq):
    mq.queue("implicit")
    mq.queue("implicit", queue_type="classic")
    mq.queue("explicit", queue_type="classic")
    mq.queue("explicit")
    with mq.refused(406):
        mq.queue("implicit", queue_type="quorum")


def test_quorum_queue_must_be_durable_and_shared(mq, name):
    for flags in ({"durable": False}, {"durable": True, "exclusive": True}, {"durable": True, "auto_delete": True}):
        with mq.refused(406):
            mq.channel.queue_declare(name("q"), arguments=x(queue_type="quorum"), **flags)


def test_using_a_missing_queue_is_404_but_deleting_it_succeeds(mq, name):
    for use in (mq.stat, mq.get, mq.consume, lambda queue: mq.channel.queue_purge(queue)):
        with mq.refused(404):
            use(name("missing"))
    assert mq.channel.queue_delete(name("missing")).method.message_count == 0


def test_server_names_queues_under_the_reserved_prefix(mq):
    first, second = (mq.channel.queue_declare("", exclusive=True).method.queue for _ in range(2))
    assert first != second and first.startswith("amq.gen-")
    mq.publish(first, "a")
    assert (mq.ready(first), mq.ready(second)) == (1, 0)
    with mq.refused(403):
        mq.queue("amq.mine")


def test_empty_name_means_the_last_queue_declared_on_the_channel(mq, wire):
    exchange = mq.exchange()
    wire.open().call(spec.Queue.Declare(queue="", exclusive=True))
    last = wire.call(spec.Queue.Declare(queue="", exclusive=True)).queue
    wire.call(spec.Queue.Bind(queue="", exchange=exchange, routing_key=""))
    assert mq.offer(last, exchange=exchange) == "ack"  # an empty key stands for the queue's name as well
    assert wire.call(spec.Queue.Purge(queue="")).message_count == 1


def test_exclusive_queue_is_locked_against_other_connections(mq, other, name):
    queue = mq.channel.queue_declare(name("q"), exclusive=True).method.queue
    for use in (
        other.stat,
        other.get,
        other.consume,
        lambda _: other.channel.queue_declare(queue, exclusive=True),
        lambda _: other.channel.queue_bind(queue, "amq.direct"),
        lambda _: other.channel.queue_purge(queue),
        lambda _: other.channel.queue_delete(queue),
    ):
        with other.refused(405):
            use(queue)
    other.publish(queue, "anyone may publish")
    mq.channel.close()
    assert bodies(mq.consume(queue).take(1)) == ["anyone may publish"]


def test_exclusivity_cannot_be_added_by_redeclaring(mq):
    queue = mq.queue()
    with mq.refused(405):
        mq.channel.queue_declare(queue, durable=True, exclusive=True)


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_exclusive_queue_goes_with_its_connection(mq, wire, name, ending):
    wire.open().call(spec.Queue.Declare(queue=name("q"), durable=True, exclusive=True))
    assert mq.exists(name("q"))
    wire.call(spec.Connection.Close(200, "", 0, 0), channel=0) if ending == "close" else wire.close()
    wait_for(lambda: not mq.exists(name("q")))


@pytest.mark.parametrize("ending", ["cancel", "close channel"])
def test_auto_delete_queue_goes_with_its_last_consumer(mq, other, name, ending):
    queue = other.channel.queue_declare(name("q"), durable=True, auto_delete=True).method.queue
    other.get(queue)
    other.close()  # neither basic.get nor the end of the declaring connection deletes it
    first, last = mq.consume(queue), mq.consume(queue)
    first.channel.close()
    mq.sleep(QUIET)
    assert mq.stat(queue).consumer_count == 1
    last.channel.basic_cancel(last.tag) if ending == "cancel" else last.channel.close()
    wait_for(lambda: not mq.exists(queue))


def test_unused_queue_expires_even_while_it_is_published_to(mq):
    began = time.monotonic()
    queue, dead = mq.with_dead_letters(expires=500)
    wait_for(lambda: mq.offer(queue) == "return")
    assert time.monotonic() - began > 0.49
    assert not mq.exists(queue)
    assert mq.bodies(dead) == []


@pytest.mark.parametrize("use", ["get", "redeclare", "consume"])
def test_using_a_queue_puts_off_its_expiry(mq, use):
    queue = mq.queue(expires=800)
    consumer = mq.consume(queue) if use == "consume" else None
    mq.publish(queue, *"mm")
    for _ in range(12):
        mq.sleep(0.1)
        if use == "get":
            mq.get(queue)
        elif use == "redeclare":
            assert mq.channel.queue_declare(queue, durable=True, arguments=x(expires=800)).method.message_count == 2
    if consumer:
        consumer.channel.close()
    assert mq.offer(queue) == "ack"
    wait_for(lambda: mq.offer(queue) == "return")


def test_conditional_delete(mq):
    queue = mq.queue()
    consumer = mq.consume(queue)
    with mq.refused(406):
        mq.channel.queue_delete(queue, if_unused=True)
    consumer.channel.close()
    mq.publish(queue, "a", "b")
    with mq.refused(406):
        mq.channel.queue_delete(queue, if_empty=True)
    assert mq.channel.queue_delete(queue, if_unused=True).method.message_count == 2
    assert not mq.exists(queue)
    assert mq.ready(mq.queue()) == 0
    mq.channel.queue_delete(queue, if_empty=True)
    assert not mq.exists(queue)


def test_purge_spares_unacknowledged_messages(mq):
    queue = mq.queue()
    mq.publish(queue, *"abc")
    held = mq.get(queue)
    assert mq.channel.queue_purge(queue).method.message_count == 2
    mq.channel.basic_reject(held.tag)
    assert mq.bodies(queue, 1) == ["a"]


@pytest.mark.parametrize("maximum, expected", [(None, "abcdefg"), (5, "cdfbeag"), (255, "dfcbeag")])
def test_priority_order_is_capped_and_fifo_within_a_level(mq, maximum, expected):
    queue = mq.queue(**({"max_priority": maximum} if maximum else {}))
    priorities = {"a": None, "b": 1, "c": 5, "d": 200, "e": 1, "f": 6, "g": 0}
    for body, priority in priorities.items():
        mq.publish(queue, body, priority=priority)
    assert [(m.body, m.properties.priority) for m in mq.drain(queue)] == [(body, priorities[body]) for body in expected]


def test_priority_overtakes_messages_waiting_on_prefetch(mq):
    queue = mq.queue(max_priority=9)
    consumer = mq.consume(queue, prefetch=1)
    mq.publish(queue, "first", "low", priority=1)
    (first,) = consumer.take(1)
    mq.publish(queue, "high", priority=9)
    consumer.channel.basic_ack(first.tag)
    assert bodies(consumer.exactly(1)) == ["high"]


def test_a_channel_sees_its_own_unconfirmed_publishes(mq, wire):
    queue = mq.queue()
    wire.open().send(*publish(1, queue) * 50)
    assert wire.call(spec.Basic.Get(queue=queue, no_ack=True)).message_count == 49
