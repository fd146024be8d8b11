"""Expiry, length limits and dead-lettering.

A message must never expire early, so lower bounds on time are tight. Upper bounds allow for a busy machine.
"""

import time
from datetime import UTC, datetime

import pytest
from amqp_helpers import bodies, deaths

LONG = 600_000
both_types = pytest.mark.parametrize("kind", ["classic", "quorum"])


def reject(mq, queue):
    message = mq.next(queue)
    mq.channel.basic_reject(message.tag, requeue=False)
    return message


def death_summary(message, which):
    return [message.headers[f"x-{which}-death-{field}"] for field in ("queue", "reason", "exchange")]


# Expiry


@pytest.mark.parametrize(
    "kind, queue_ttl, message_ttl",
    [
        ("classic", 300, None),
        ("classic", None, 300),
        ("classic", 300, LONG),
        ("classic", LONG, 300),
        ("quorum", 300, None),
    ],
)
def test_the_shorter_ttl_expires_a_message_nobody_asks_for(mq, kind, queue_ttl, message_ttl):
    queue, dead = mq.with_dead_letters(queue_type=kind, **({"message_ttl": queue_ttl} if queue_ttl else {}))
    watcher = mq.consume(dead)
    began = time.monotonic()
    mq.publish(queue, "m", expiration=message_ttl and str(message_ttl))
    (message,) = watcher.take(1)
    assert 0.295 < time.monotonic() - began < 2
    assert deaths(message) == [(queue, "expired", 1)]
    assert mq.get(queue) is None


def test_queue_ttl_counts_from_the_arrival_of_each_message(mq):
    queue, dead = mq.with_dead_letters(message_ttl=500)
    watcher = mq.consume(dead)
    mq.publish(queue, "early")
    mq.sleep(0.3)
    began = time.monotonic()
    mq.publish(queue, "late")
    assert bodies(watcher.take(2)) == ["early", "late"]
    assert time.monotonic() - began > 0.495


def test_expired_message_behind_a_live_one_is_never_delivered(mq):
    queue, dead = mq.with_dead_letters()
    mq.publish(queue, "a")
    mq.publish(queue, "stale", expiration="50")
    mq.publish(queue, "b", expiration=str(LONG))
    mq.sleep(0.3)
    assert bodies(mq.consume(queue).exactly(2)) == ["a", "b"]
    assert mq.bodies(dead, 1) == ["stale"]


@pytest.mark.beyond
@both_types
def test_each_message_expires_on_time_behind_a_longer_lived_head(mq, kind):
    queue, dead = mq.with_dead_letters(queue_type=kind)
    watcher = mq.consume(dead)
    began = time.monotonic()
    for ttl in (LONG, 1200, 200, 700):
        mq.publish(queue, str(ttl), expiration=str(ttl))
    for ttl in (200, 700, 1200):
        assert bodies(watcher.take(1)) == [str(ttl)]
        assert -0.005 < time.monotonic() - began - ttl / 1000 < 1
    assert mq.bodies(queue, 1) == [str(LONG)]


@pytest.mark.parametrize(
    "arguments, properties", [({"message_ttl": 0}, {}), ({}, {"expiration": "0"})], ids=["queue", "message"]
)
def test_ttl_zero_means_deliver_at_once_or_expire(mq, arguments, properties):
    queue, dead = mq.with_dead_letters(**arguments)
    mq.publish(queue, "no consumer", **properties)
    assert mq.bodies(dead, 1) == ["no consumer"]
    consumer = mq.consume(queue, prefetch=1)
    mq.publish(queue, "delivered", "consumer is full", **properties)
    assert bodies(consumer.take(1)) == ["delivered"]
    assert mq.bodies(dead, 1) == ["consumer is full"]


def test_unacknowledged_message_does_not_expire_and_requeueing_does_not_renew_it(mq):
    queue, dead = mq.with_dead_letters(message_ttl=400)
    consumer = mq.consume(queue)
    mq.publish(queue, "acked", "requeued")
    acked, requeued = consumer.take(2)
    mq.sleep(0.6)
    assert mq.ready(dead) == 0
    consumer.channel.basic_ack(acked.tag)
    consumer.channel.basic_reject(requeued.tag, requeue=True)
    assert mq.bodies(dead, 1) == ["requeued"]
    consumer.exactly(0)


def test_malformed_expiration_closes_the_channel(mq):
    queue = mq.queue()
    for expiration in ("-1", "soon", "1.5", "10s", "", "9" * 20):
        with mq.refused(406):
            mq.publish(queue, "m", expiration=expiration)
    assert mq.ready(queue) == 0


# Length limits


@pytest.mark.parametrize("limit", [{"max_length": 2}, {"max_length_bytes": 8}], ids=["count", "bytes"])
@pytest.mark.parametrize(
    "overflow, confirm, kept, dead_letters",
    [
        ("drop-head", "ack", "cd", "ab"),
        ("reject-publish", "nack", "ab", ""),
        ("reject-publish-dlx", "nack", "ab", "cd"),
    ],
)
def test_overflow(mq, limit, overflow, confirm, kept, dead_letters):
    queue, dead = mq.with_dead_letters(overflow=overflow, **limit)
    outcomes = [mq.offer(queue, letter * 4, app_id="only the body counts") for letter in "abcd"]
    assert outcomes == ["ack", "ack", confirm, confirm]
    dropped = mq.drain(dead, len(dead_letters))
    assert [(m.body[0], deaths(m)) for m in dropped] == [(letter, [(queue, "maxlen", 1)]) for letter in dead_letters]
    assert mq.bodies(queue) == [letter * 4 for letter in kept]
    assert mq.offer(queue, "room") == "ack"


def test_byte_limit_drops_as_many_as_it_takes(mq):
    queue, dead = mq.with_dead_letters(max_length_bytes=6)
    mq.publish(queue, "aa", "bb", "c", "ddddd")
    assert mq.bodies(dead, 2) == ["aa", "bb"]
    mq.publish(queue, "too large")
    assert mq.bodies(dead, 3) == ["c", "ddddd", "too large"]
    assert mq.ready(queue) == 0


def test_only_ready_messages_count_towards_the_limit(mq):
    queue, dead = mq.with_dead_letters(max_length=1)
    consumer = mq.consume(queue, prefetch=2)
    mq.publish(queue, *"abcd")
    assert bodies(consumer.take(2)) == ["a", "b"]
    assert (mq.bodies(dead, 1), mq.bodies(queue)) == (["c"], ["d"])


def test_one_full_queue_nacks_the_publish_though_the_others_take_it(mq):
    exchange = mq.exchange("fanout")
    full, roomy = mq.bound(exchange, stem="full", max_length=1, overflow="reject-publish"), mq.bound(exchange)
    assert [mq.offer("", body, exchange) for body in "ab"] == ["ack", "nack"]
    assert (mq.bodies(full), mq.bodies(roomy, 2)) == (["a"], ["a", "b"])


# What a dead letter looks like, and where it goes


@both_types
def test_dead_letter_records_its_death_and_keeps_the_rest(mq, name, kind):
    queue, dead = mq.with_dead_letters(queue_type=kind)
    exchange = mq.exchange()
    mq.channel.queue_bind(queue, exchange, "key")
    mq.publish(
        "key", "m", exchange=exchange, headers={"mine": 1}, message_id="id", delivery_mode=2, expiration=str(LONG)
    )
    reject(mq, queue)
    message = mq.next(dead)
    assert (message.body, message.exchange, message.key, message.redelivered) == ("m", name("dlx"), "key", False)
    properties = message.properties
    assert (properties.message_id, properties.delivery_mode, properties.expiration) == ("id", 2, None)
    assert message.headers["mine"] == 1
    (death,) = message.headers["x-death"]
    assert abs(datetime.now(UTC) - death.pop("time")).total_seconds() < 30
    assert death == {
        "queue": queue,
        "reason": "rejected",
        "count": 1,
        "exchange": exchange,
        "routing-keys": ["key"],
        "original-expiration": str(LONG),
    }
    assert death_summary(message, "first") == death_summary(message, "last") == [queue, "rejected", exchange]


def test_history_across_queues_is_most_recent_first(mq):
    end = mq.queue("end")
    relay = mq.exchange(stem="relay")
    full = mq.bound(relay, "on", "full", max_length=0, dead_letter_exchange="", dead_letter_routing_key=end)
    start = mq.queue("start", message_ttl=0, dead_letter_exchange=relay, dead_letter_routing_key="on")
    mq.publish(start, "m")
    message = mq.next(end)
    assert (message.exchange, message.key) == ("", end)
    assert deaths(message) == [(full, "maxlen", 1), (start, "expired", 1)]
    assert [death["routing-keys"] for death in message.headers["x-death"]] == [["on"], [start]]
    assert all("original-expiration" not in death for death in message.headers["x-death"])
    assert death_summary(message, "first") == [start, "expired", ""]
    assert death_summary(message, "last") == [full, "maxlen", relay]


@both_types
def test_retry_loop_counts_per_queue_and_reason(mq, name, kind):
    work = mq.queue("work", queue_type=kind, dead_letter_exchange="", dead_letter_routing_key=name("wait"))
    wait = mq.queue("wait", message_ttl=30, dead_letter_exchange="", dead_letter_routing_key=work)
    mq.publish(work, "m")
    assert "x-death" not in reject(mq, work).headers
    for count in (1, 2, 3):
        assert deaths(reject(mq, work)) == [(wait, "expired", count), (work, "rejected", count)]


@pytest.mark.parametrize("override", [None, "new"])
def test_dead_letter_follows_all_its_keys_unless_the_queue_overrides_them(mq, override):
    dlx = mq.exchange()
    queue = mq.queue(dead_letter_exchange=dlx, **({"dead_letter_routing_key": override} if override else {}))
    targets = {key: mq.bound(dlx, key, f"dead.{key}") for key in (queue, "copy", "new")}
    mq.publish(queue, "m", headers={"CC": ["copy"]})
    reject(mq, queue)
    for key in ["new"] if override else [queue, "copy"]:
        message = mq.next(targets[key])
        assert (message.key, message.headers["x-death"][0]["routing-keys"]) == (override or queue, [queue, "copy"])
    assert [mq.ready(target) for target in targets.values()] == [0, 0, 0]


def test_dead_letter_exchange_may_be_declared_later(mq, name):
    queue = mq.queue(dead_letter_exchange=name("dlx"))
    mq.publish(queue, "before", "after")
    reject(mq, queue)
    assert mq.ready(queue) == 1
    dead = mq.bound(mq.exchange("fanout", "dlx"), stem="dead")
    assert reject(mq, queue).body == "after"
    while mq.next(dead).body != "after":  # what becomes of "before" is left open
        pass


def test_ack_requeue_purge_and_delete_make_no_dead_letters(mq):
    queue, dead = mq.with_dead_letters()
    mq.publish(queue, "rejected", "acked", "requeued", "purged")
    reject(mq, queue)
    mq.channel.basic_ack(mq.get(queue).tag)
    mq.channel.basic_nack(mq.get(queue).tag, requeue=True)
    mq.channel.queue_purge(queue)
    mq.publish(queue, "deleted")
    mq.channel.queue_delete(queue)
    assert bodies(mq.consume(dead).exactly(1)) == ["rejected"]


@pytest.mark.parametrize("cause", [{"message_ttl": 20}, {"max_length": 0}], ids=["expired", "maxlen"])
def test_cycle_without_a_rejection_is_cut_where_it_would_repeat(mq, name, cause):
    there, back = mq.exchange("fanout", "there"), mq.exchange("fanout", "back")
    first = mq.bound(back, stem="first", dead_letter_exchange=there, **cause)
    second = mq.bound(there, stem="second", dead_letter_exchange=back, **cause)
    watcher = mq.consume(mq.bound(back, stem="watch"))
    mq.publish(first, "m")
    assert [queue for queue, _, _ in deaths(watcher.exactly(1)[0])] == [second, first]
    assert (mq.ready(first), mq.ready(second)) == (0, 0)


def test_rejection_may_dead_letter_to_the_back_of_the_same_queue(mq):
    queue = mq.queue(dead_letter_exchange="")
    mq.publish(queue, "a", "b")
    seen = [reject(mq, queue) for _ in range(5)]
    assert bodies(seen) == list("ababa")
    assert deaths(seen[-1]) == [(queue, "rejected", 2)]


@pytest.mark.parametrize("limit, deliveries", [(0, 1), (2, 3), (None, 21)])
def test_quorum_delivery_limit(mq, limit, deliveries):
    queue, dead = mq.with_dead_letters(queue_type="quorum", **({} if limit is None else {"delivery_limit": limit}))
    consumer = mq.consume(queue)
    mq.publish(queue, "poison")
    for attempt in range(deliveries):
        (message,) = consumer.take(1)
        assert (message.redelivered, message.headers.get("x-delivery-count", 0)) == (attempt > 0, attempt)
        consumer.channel.basic_reject(message.tag, requeue=True)
    assert deaths(mq.next(dead)) == [(queue, "delivery_limit", 1)]
    consumer.exactly(0)


# Recipes as tutorials teach them, with seconds scaled down


def test_recipe_order_notifications_each_with_its_own_dead_queue(mq):
    orders, dlx = mq.exchange(stem="orders", durable=True), mq.exchange(stem="dlx", durable=True)
    routes = {"sms": "one", "message": "two", "email": "three", "wechat": "four"}
    live, dead = {}, {}
    for medium, key in routes.items():
        arguments = {"message_ttl": 200, "dead_letter_exchange": dlx, "dead_letter_routing_key": f"dead_{medium}"}
        live[medium] = mq.bound(orders, key, medium, **arguments)
        dead[medium] = mq.bound(dlx, f"dead_{medium}", f"dead.{medium}")
    listener = mq.consume(live["email"], auto_ack=True)
    for key in routes.values():
        mq.publish(key, key, exchange=orders, delivery_mode=2)
    assert bodies(listener.take(1)) == ["three"]
    for medium in ("sms", "message", "wechat"):
        assert [(m.body, m.key) for m in mq.drain(dead[medium], 1)] == [(routes[medium], f"dead_{medium}")]
    assert mq.ready(dead["email"]) == 0


def test_recipe_ttl_alone_discards_messages_and_keeps_the_queue(mq):
    exchange = mq.exchange(durable=True)
    queue = mq.bound(exchange, "ttl")
    mq.publish("ttl", "short-lived", exchange=exchange, expiration="100")
    mq.publish("ttl", "lasting", exchange=exchange)
    mq.await_ready(queue, 1)
    with mq.refused(406):  # giving the queue a TTL takes deleting it first
        mq.queue(message_ttl=100)
    assert mq.channel.queue_delete(queue).method.message_count == 1
    mq.bound(exchange, "ttl", message_ttl=100)
    assert mq.offer("ttl", exchange=exchange) == "ack"
    mq.await_ready(queue, 0)


def test_recipe_one_queue_with_all_three_causes_of_death(mq):
    exchange, dlx = mq.exchange(durable=True), mq.exchange(stem="dlx", durable=True)
    dead = mq.bound(dlx, "dead", "dead")
    queue = mq.bound(
        exchange, "ttl", message_ttl=1500, max_length=5, dead_letter_exchange=dlx, dead_letter_routing_key="dead"
    )
    mq.publish("ttl", *"abcdefg", exchange=exchange)
    reject(mq, queue)
    reasons = ["maxlen"] * 2 + ["rejected"] + ["expired"] * 4
    assert [(m.body, deaths(m)[0][1]) for m in mq.drain(dead, 7)] == list(zip("abcdefg", reasons))


def test_recipe_topic_queue_with_a_dead_letter_consumer(mq):
    topic, dlx = mq.exchange("topic", durable=True), mq.exchange(stem="dlx", durable=True)
    undertaker = mq.consume(mq.bound(dlx, "dlx", "dead"))
    queue = mq.bound(topic, "item.#", message_ttl=300, dead_letter_exchange=dlx, dead_letter_routing_key="dlx")
    worker = mq.consume(queue, prefetch=2)
    for key in ("item.add", "user.add", "item"):
        mq.publish(key, key, exchange=topic)
    last = worker.take(2)[-1]
    worker.channel.basic_cancel(worker.tag)
    worker.channel.basic_nack(last.tag, multiple=True, requeue=False)
    mq.sync(worker.channel)
    mq.publish("item.price.drop", "item.price.drop", exchange=topic)
    assert [(m.key, m.headers["x-death"][0]["routing-keys"], deaths(m)[0][1]) for m in undertaker.exactly(3)] == [
        ("dlx", ["item.add"], "rejected"),
        ("dlx", ["item"], "rejected"),
        ("dlx", ["item.price.drop"], "expired"),
    ]


@pytest.mark.parametrize(
    "reason, arguments, expected",
    [("expired", {"message_ttl": 100}, "abc"), ("maxlen", {"max_length": 2}, "a"), ("rejected", {}, "abc")],
)
def test_recipe_default_exchange_as_dead_letter_exchange(mq, name, reason, arguments, expected):
    dead, exchange = mq.queue("dead"), mq.exchange(durable=True)
    queue = mq.bound(exchange, name("q"), dead_letter_exchange="", dead_letter_routing_key=dead, **arguments)
    mq.publish(queue, *"abc", exchange=exchange)
    if reason == "rejected":
        consumer = mq.consume(queue, exclusive=True)
        for message in consumer.take(3):
            consumer.channel.basic_nack(message.tag, requeue=False)
    got = [(m.body, m.exchange, m.key, deaths(m)) for m in mq.drain(dead, len(expected))]
    assert got == [(body, "", dead, [(queue, reason, 1)]) for body in expected]
    assert mq.ready(queue) == 3 - len(expected)


def test_recipe_unpaid_order_is_rechecked_after_growing_delays(mq):
    check = mq.queue("check", queue_mode="lazy")
    delay = mq.queue("delay", queue_mode="lazy", dead_letter_exchange="", dead_letter_routing_key=check)
    checker = mq.consume(check, auto_ack=True)
    for milliseconds in (50, 100, 300):
        began = time.monotonic()
        mq.publish(delay, "order 17", expiration=str(milliseconds), delivery_mode=2)
        (message,) = checker.take(1)
        assert time.monotonic() - began > milliseconds / 1000 - 0.005
        assert (message.body, message.headers["x-death"][0]["original-expiration"]) == ("order 17", str(milliseconds))


@pytest.mark.beyond  # RabbitMQ 3.13 does this; 4.2 starts again at 1, so such a retry loop never ends
def test_recipe_republishing_a_dead_letter_continues_its_count(mq):
    queue, dead = mq.with_dead_letters()
    mq.publish(queue, "m")
    for count in (1, 2, 3):
        reject(mq, queue)
        message = mq.next(dead, auto_ack=True)
        assert deaths(message) == [(queue, "rejected", count)]
        mq.publish(queue, message.body, headers=message.headers)


def test_a_dead_letter_follows_its_bcc_keys(mq):
    dlx = mq.exchange("direct", "dlx")
    queue, dead = mq.queue(dead_letter_exchange=dlx), mq.bound(dlx, "audit", "dead")
    mq.publish(queue, "a", headers={"BCC": ["audit"]})
    mq.channel.basic_reject(mq.next(queue).tag, requeue=False)
    assert "BCC" not in mq.next(dead).headers
