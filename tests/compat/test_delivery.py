"""Getting messages to consumers: prefetch, acknowledgements, confirms, transactions and message contents."""

import random
import struct

import pika
import pytest
from amqp_helpers import QUIET, bodies, publish, sized, table, x
from pika import spec

REPLY_TO = "amq.rabbitmq.reply-to"
both_types = pytest.mark.parametrize("kind", ["classic", "quorum"])


def flags(messages):
    """Bodies as one string, with redelivered ones in upper case."""
    return "".join(m.body.upper() if m.redelivered else m.body for m in messages)


@both_types
def test_prefetch_bounds_unacknowledged_deliveries(mq, kind):
    queue = mq.queue(queue_type=kind)
    mq.publish(queue, *"abcdefg")
    consumer = mq.consume(queue, prefetch=2)
    assert [(m.body, m.tag) for m in consumer.exactly(2)] == [("a", 1), ("b", 2)]
    consumer.channel.basic_ack(2)
    assert bodies(consumer.exactly(1)) == ["c"]
    consumer.channel.basic_nack(3, multiple=True, requeue=False)
    assert bodies(consumer.exactly(2)) == ["d", "e"]


def test_prefetch_is_per_consumer_and_fixed_when_the_consumer_starts(mq):
    queue = mq.queue()
    mq.publish(queue, *"abcdefghij")
    first = mq.consume(queue, prefetch=2)
    first.take(2)
    second = mq.consume(queue, prefetch=3, channel=first.channel)
    assert bodies(second.exactly(3)) == ["c", "d", "e"]
    assert first.inbox == []


def test_global_prefetch_is_shared_by_the_channel_and_can_be_raised(mq):
    one, two = mq.queue("one"), mq.queue("two")
    mq.publish(one, *"ab")
    mq.publish(two, *"cdefg")
    channel = mq.connection.channel()
    channel.basic_qos(prefetch_count=3, global_qos=True)
    mq.consume(one, channel=channel).take(2)
    second = mq.consume(two, channel=channel)
    assert bodies(second.exactly(1)) == ["c"]
    channel.basic_ack(1)
    assert bodies(second.exactly(1)) == ["d"]
    channel.basic_qos(prefetch_count=5, global_qos=True)
    assert bodies(second.exactly(2)) == ["e", "f"]


def test_a_cancelled_consumers_deliveries_still_hold_global_prefetch(mq):
    queue = mq.queue()
    mq.publish(queue, *"abcd")
    channel = mq.connection.channel()
    channel.basic_qos(prefetch_count=2, global_qos=True)
    first = mq.consume(queue, channel=channel)
    first.take(2)
    channel.basic_cancel(first.tag)
    second = mq.consume(queue, channel=channel)
    second.exactly(0)
    channel.basic_ack(1)
    assert bodies(second.exactly(1)) == ["c"]


def test_prefetch_does_not_limit_get_or_no_ack_consumers(mq):
    queue = mq.queue()
    mq.publish(queue, *"abcde")
    channel = mq.connection.channel()
    channel.basic_qos(prefetch_count=1)
    assert bodies(mq.get(queue, channel=channel) for _ in range(2)) == ["a", "b"]
    assert bodies(mq.consume(queue, channel=channel, auto_ack=True).take(3)) == ["c", "d", "e"]
    channel.close()
    assert flags(mq.drain(queue, 2)) == "AB"


def test_without_prefetch_consumers_take_turns_however_slow(mq):
    queue = mq.queue()
    consumers = [mq.consume(queue) for _ in range(3)]
    mq.publish(queue, *"abcdefghi")
    assert sorted(flags(consumer.take(3)) for consumer in consumers) == ["adg", "beh", "cfi"]


def test_with_prefetch_one_the_fast_worker_takes_the_rest(mq):
    queue = mq.queue()
    slow = mq.consume(queue, prefetch=1)
    mq.publish(queue, "a")
    fast = mq.consume(queue, prefetch=1)
    mq.publish(queue, *"bcdefgh")
    for expected in "bcdefgh":
        (message,) = fast.take(1)
        assert message.body == expected
        fast.channel.basic_ack(message.tag)
    assert bodies(slow.exactly(1)) == ["a"]


@pytest.mark.parametrize(
    "verb, options, requeued, after_close",
    [
        ("ack", {"delivery_tag": 3}, 0, "ABDe"),
        ("ack", {"delivery_tag": 3, "multiple": True}, 0, "De"),
        ("ack", {"delivery_tag": 0, "multiple": True}, 0, "e"),
        ("nack", {"delivery_tag": 3, "multiple": True, "requeue": False}, 0, "De"),
        ("nack", {"delivery_tag": 3, "multiple": True, "requeue": True}, 3, "ABCDe"),
        ("nack", {"delivery_tag": 0, "multiple": True, "requeue": True}, 4, "ABCDe"),
        ("reject", {"delivery_tag": 2, "requeue": False}, 0, "ACDe"),
        ("reject", {"delivery_tag": 2, "requeue": True}, 1, "ABCDe"),
    ],
)
def test_settling(mq, verb, options, requeued, after_close):
    queue = mq.queue()
    mq.publish(queue, *"abcde")
    channel = mq.connection.channel()
    assert [mq.get(queue, channel=channel).tag for _ in range(4)] == [1, 2, 3, 4]
    getattr(channel, f"basic_{verb}")(**options)
    mq.sync(channel)
    mq.await_ready(queue, requeued + 1)
    channel.close()
    assert flags(mq.drain(queue, len(after_close))) == after_close


def test_requeued_messages_return_to_their_original_places(mq):
    queue = mq.queue()
    mq.publish(queue, *"abcde")
    a, b, c = (mq.get(queue) for _ in range(3))
    for message in (b, c, a):
        mq.channel.basic_reject(message.tag)
    assert flags(mq.drain(queue, 5)) == "ABCde"


@both_types
def test_a_dropped_socket_hands_its_messages_to_another_consumer(mq, wire, kind):
    queue = mq.queue(queue_type=kind)
    wire.open().call(spec.Basic.Consume(queue=queue))
    mq.publish(queue, *"ab")
    for _ in range(2):
        wire.expect(spec.Basic.Deliver)
        wire.content()
    heir = mq.consume(queue)
    wire.close()
    assert flags(heir.exactly(2)) == "AB"


@pytest.mark.parametrize(
    "settle",
    [
        lambda channel: channel.basic_ack(9),
        lambda channel: channel.basic_nack(9, multiple=True),
        lambda channel: channel.basic_reject(1),
        lambda channel: channel.basic_ack(2),
    ],
    ids=["never issued", "never issued, multiple", "already settled", "sent with no-ack"],
)
def test_unknown_delivery_tag_closes_the_channel_and_requeues(mq, settle):
    queue = mq.queue()
    mq.publish(queue, *"abc")
    mq.channel.basic_ack(mq.get(queue).tag)
    mq.get(queue, auto_ack=True)
    mq.get(queue)
    with mq.refused(406):
        settle(mq.channel)
    assert flags(mq.drain(queue, 1)) == "C"


def test_get_counts_what_is_left_and_shares_tags_with_consumers(mq):
    queue = mq.queue()
    assert mq.get(queue) is None
    mq.publish(queue, *"abc")
    replies = [mq.channel.basic_get(queue)[0] for _ in range(2)]
    assert [(reply.delivery_tag, reply.message_count) for reply in replies] == [(1, 2), (2, 1)]
    assert [(m.body, m.tag) for m in mq.consume(queue, channel=mq.channel).take(1)] == [("c", 3)]


def test_recover_redelivers_under_new_tags(mq):
    queue = mq.queue()
    mq.publish(queue, *"ab")
    consumer = mq.consume(queue)
    consumer.take(2)
    consumer.channel.basic_recover(requeue=True)
    again = consumer.exactly(2)
    assert (flags(again), [m.tag for m in again]) == ("AB", [3, 4])


def test_cancel_stops_deliveries_but_leaves_them_unacknowledged(mq):
    queue = mq.queue()
    consumer = mq.consume(queue)
    mq.publish(queue, *"ab")
    a, _ = consumer.take(2)
    consumer.channel.basic_cancel(consumer.tag)
    mq.publish(queue, "c")
    assert (mq.ready(queue), mq.stat(queue).consumer_count) == (1, 0)
    consumer.channel.basic_ack(a.tag)
    consumer.channel.close()
    assert flags(mq.drain(queue, 2)) == "Bc"


@pytest.mark.parametrize("capable", [True, False])
def test_deleting_a_queue_notifies_consumers_that_asked(mq, wire, capable):
    queue = mq.queue()
    tag = wire.open(consumer_cancel_notify=capable).call(spec.Basic.Consume(queue=queue)).consumer_tag
    assert tag.startswith("amq.ctag-")
    mq.channel.queue_delete(queue)
    if capable:
        cancel = wire.expect(spec.Basic.Cancel)
        assert (cancel.consumer_tag, cancel.nowait) == (tag, True)
    mq.sleep(QUIET)
    assert wire.call(spec.Basic.Cancel(tag)).consumer_tag == tag


def test_exclusive_consumer_is_the_only_consumer(mq):
    queue = mq.queue()
    for first, second in ((True, False), (False, True)):
        holder = mq.consume(queue, exclusive=first)
        with mq.refused(403):
            mq.consume(queue, exclusive=second)
        holder.channel.basic_cancel(holder.tag)


@both_types
def test_lower_priority_consumers_get_only_the_overflow(mq, kind):
    queue = mq.queue(queue_type=kind)
    low = mq.consume(queue, arguments=x(priority=-1))
    plain = mq.consume(queue, prefetch=1)
    high = mq.consume(queue, prefetch=2, arguments=x(priority=5))
    mq.publish(queue, *"abcde")
    assert [flags(high.take(2)), flags(plain.take(1)), flags(low.take(2))] == ["ab", "c", "de"]


@both_types
def test_single_active_consumer_fails_over_with_its_messages(mq, kind):
    queue = mq.queue(queue_type=kind, single_active_consumer=True)
    active, waiting = mq.consume(queue, prefetch=2), mq.consume(queue)
    mq.publish(queue, *"abc")
    assert flags(active.exactly(2)) == "ab"
    assert waiting.inbox == []
    active.channel.basic_ack(1)
    active.channel.basic_ack(active.take(1)[0].tag)
    active.channel.close()
    mq.publish(queue, "d")
    assert sorted(flags(waiting.exactly(2))) == ["B", "d"]


def test_a_quorum_queue_lets_urgent_messages_overtake(mq):
    """Since 4.0 a priority above 4 is high, with no argument."""
    queue = mq.queue(queue_type="quorum")
    mq.publish(queue, *"abcdef")
    mq.publish(queue, "urgent", priority=9)
    assert mq.bodies(queue, 7).index("urgent") < 2


def test_a_preferred_consumer_takes_over_a_quorum_queue(mq):
    """It becomes the single active one once the other holds nothing."""
    queue = mq.queue(queue_type="quorum", single_active_consumer=True, delivery_limit=-1)
    standby = mq.consume(queue, prefetch=1)
    mq.publish(queue, "a", "b")
    (held,) = standby.take(1)
    preferred = mq.consume(queue, arguments={"x-priority": 100})
    mq.sleep(0.2)
    standby.channel.basic_nack(held.tag)
    mq.sleep(0.5)
    assert (sorted(bodies(preferred.inbox)), bodies(standby.inbox)) == (["a", "b"], [])


@pytest.mark.parametrize("limit", [{}, {"delivery_limit": -1}], ids=str)
def test_a_poison_message_does_not_block_a_quorum_queue(mq, limit):
    queue = mq.queue(queue_type="quorum", **limit)
    mq.publish(queue, "poison", "good")
    consumer = mq.consume(queue, prefetch=1)
    for _ in range(30):
        (message,) = consumer.take(1)
        if message.body == "good":
            return
        consumer.channel.basic_nack(message.tag)
    pytest.fail("the second message never came")


def test_every_pipelined_publish_is_confirmed_once_counting_from_select(mq, wire, name):
    durable, transient = mq.queue("durable"), mq.queue("transient", durable=False)
    wire.open().send(*publish(1, durable))
    wire.call(spec.Confirm.Select())
    for number in range(300):
        wire.send(*publish(1, [durable, transient, name("nowhere")][number % 3], delivery_mode=1 + number % 2))
    assert wire.confirms(300) == dict.fromkeys(range(1, 301), True)
    assert (mq.ready(durable), mq.ready(transient)) == (101, 100)


def test_transaction_holds_publishes_until_commit(mq, channel):
    queue = mq.queue()
    channel.tx_select()
    channel.basic_publish("", queue, "rolled back")
    channel.tx_rollback()
    channel.basic_publish("", queue, "a")
    channel.basic_publish("", queue, "b")
    mq.sync(channel)
    assert mq.ready(queue) == 0
    channel.tx_commit()
    assert mq.ready(queue) == 2
    channel.basic_publish("", queue, "never committed")
    channel.close()
    assert mq.bodies(queue) == ["a", "b"]


def test_rollback_undoes_acknowledgements_without_requeueing(mq, channel):
    queue = mq.queue()
    mq.publish(queue, *"abc")
    channel.tx_select()
    a, b, c = (mq.get(queue, channel=channel) for _ in range(3))
    channel.basic_ack(b.tag, multiple=True)
    channel.tx_rollback()
    assert mq.ready(queue) == 0
    channel.basic_ack(a.tag)
    channel.tx_commit()
    channel.basic_ack(c.tag)
    channel.close()
    assert flags(mq.drain(queue, 2)) == "BC"


def test_transactions_need_select_and_exclude_confirms(mq):
    for verb in ("tx_commit", "tx_rollback"):
        with mq.refused(406):
            getattr(mq.connection.channel(), verb)()
    with mq.refused(406):
        mq.channel.tx_select()
    transactional = mq.connection.channel()
    transactional.tx_select()
    with mq.refused(406):
        transactional.confirm_delivery()


def test_direct_reply_to_reaches_the_channel_that_asked(mq, other):
    requests = mq.queue()
    callers = {body: other.consume(REPLY_TO, auto_ack=True) for body in "ab"}
    for body, caller in callers.items():
        caller.channel.basic_publish("", requests, body, pika.BasicProperties(reply_to=REPLY_TO))
    for request in mq.drain(requests, 2):
        assert request.properties.reply_to.startswith(REPLY_TO + ".")
        mq.publish(request.properties.reply_to, f"re: {request.body}")
    assert [bodies(caller.exactly(1)) for caller in callers.values()] == [["re: a"], ["re: b"]]


def test_a_direct_reply_follows_cc_and_bcc_and_hides_bcc(mq, other):
    requests, audit = mq.queue(), mq.queue("audit")
    caller = other.consume(REPLY_TO, auto_ack=True)
    caller.channel.basic_publish("", requests, "ask", pika.BasicProperties(reply_to=REPLY_TO))
    address = mq.next(requests, auto_ack=True).properties.reply_to
    assert mq.offer(address, "copied", headers={"CC": [audit, address]}) == "ack"
    assert mq.offer(address, "hidden", headers={"BCC": [audit]}) == "ack"
    assert mq.offer(audit, "by cc", headers={"CC": [address]}) == "ack"
    assert mq.offer("nowhere", "by bcc", headers={"BCC": [address]}) == "ack"
    replies = caller.exactly(4)
    assert [(m.body, m.exchange, m.key, list(m.headers)) for m in replies] == [
        ("copied", "", address, ["CC"]),
        ("hidden", "", address, []),
        ("by cc", "", audit, ["CC"]),
        ("by bcc", "", "nowhere", []),
    ]
    assert mq.bodies(audit, 3) == ["copied", "hidden", "by cc"]


def test_direct_reply_to_needs_a_no_ack_consumer_first(mq):
    requests = mq.queue()
    with mq.refused(406):
        mq.publish(requests, "m", reply_to=REPLY_TO)
    with mq.refused(406):
        mq.consume(REPLY_TO, auto_ack=False)


def test_user_id_must_be_the_authenticated_user(mq):
    queue = mq.queue()
    with mq.refused(406):
        mq.publish(queue, "forged", user_id="someone else")
    mq.publish(queue, "honest", user_id="guest")
    assert [(m.body, m.properties.user_id) for m in mq.drain(queue)] == [("honest", "guest")]


def test_properties_round_trip_and_none_are_invented(mq):
    queue = mq.queue()
    texts = "content_type content_encoding correlation_id reply_to message_id type app_id cluster_id".split()
    every = {key: f"{key} 消息" for key in texts} | {"headers": {"k": "v"}, "delivery_mode": 2, "priority": 7}
    every |= {"expiration": "600000", "timestamp": 1700000000, "user_id": "guest"}
    sent = [every, {}, *({key: value} for key, value in every.items())]
    for properties in sent:
        mq.publish(queue, "m", **properties)
    assert [{k: v for k, v in vars(m.properties).items() if v is not None} for m in mq.drain(queue)] == sent


def test_every_header_type_round_trips_byte_for_byte(mq, wire):
    numbers = {
        "b": ("b", -2),
        "B": ("B", 254),
        "s": ("h", -2),
        "u": ("H", 65534),
        "I": ("i", -2),
        "i": ("I", 2**32 - 2),
    }
    numbers |= {"l": ("q", -(2**62)), "f": ("f", 1.5), "d": ("d", -0.1), "T": ("Q", 1700000000), "t": ("?", True)}
    values = {octet: struct.pack(f">{layout}", value) for octet, (layout, value) in numbers.items()}
    values |= {"D": b"\x02\0\0\x01\x3a", "S": sized(b"not \xff utf-8"), "x": sized(b"\0\xce"), "V": b""}
    values |= {"A": sized(b"b\x01V" + b"A" + sized(b"")), "F": table({"inner": b"F" + table({})})}
    encoded = b"\x30\x00" + table({octet: octet.encode() + values[octet] for octet in sorted(values)}) + b"\x02"
    queue = mq.queue()
    wire.open().send(*publish(1, queue, encoded=encoded))
    wire.call(spec.Basic.Get(queue=queue, no_ack=True))
    assert wire.content() == (encoded, [b"m"])


def test_bodies_round_trip_at_frame_boundaries(mq):
    queue, fits = mq.queue(), 131072 - 8
    sent = [random.Random(size).randbytes(size) for size in (0, 1, fits - 1, fits, fits + 1, 2 * fits, 5_000_000, 0)]
    mq.publish(queue, *sent, delivery_mode=2)
    for body in sent:
        same = mq.channel.basic_get(queue, auto_ack=True)[2] == body
        assert same, f"the body of {len(body)} bytes changed"


def test_a_prefetch_for_each_consumer_lifts_that_of_the_channel(mq):
    queue, channel = mq.queue(), mq.connection.channel()
    mq.publish(queue, *"abcdefghijkl")
    channel.basic_qos(prefetch_count=2, global_qos=True)
    running = mq.consume(queue, channel=channel)
    running.exactly(2)
    channel.basic_qos(prefetch_count=1)
    running.exactly(10)
