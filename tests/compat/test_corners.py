"""Rarer turns of the protocol: clients that vanish, time-outs, kinds of retry, and the life of a deduplication key."""

import json
import subprocess
import time
from contextlib import closing

import pytest
import requests
from amqp_helpers import QUIET, Client, Wire, bodies, method, publish
from node import wait_for
from pika import spec

KEY = {"headers": {"x-deduplication-header": "order 17"}}


def test_the_consistent_hash_exchange_keeps_each_key_on_one_queue(mq):
    exchange = mq.exchange("x-consistent-hash")
    queues = [mq.bound(exchange, "10", stem) for stem in "ab"]
    for key in [str(number) for number in range(100)] * 2:
        mq.publish(key, key, exchange=exchange)
    first, second = (set(mq.bodies(queue)) for queue in queues)
    assert not first & second and len(first | second) == 100 and min(len(first), len(second)) > 10


def test_the_secret_can_be_updated(wire):
    wire.open().call(spec.Connection.UpdateSecret("guest", "renewal"), channel=0)


def test_after_close_ok_it_is_the_client_that_hangs_up(wire):
    wire.open().call(spec.Connection.Close(200, "", 0, 0), channel=0)
    wire.socket.settimeout(QUIET)
    with pytest.raises(TimeoutError):
        wire.read()


def test_a_client_that_stops_reading_and_then_vanishes_gives_back_its_messages(mq, wire):
    queue = mq.queue()
    mq.publish(queue, *["m" * 100_000] * 300)
    wire.open().send(method(1, spec.Basic.Get(queue=queue)) * 300)
    wait_for(lambda: mq.ready(queue) < 300)
    wire.close()
    mq.await_ready(queue, 300)


@pytest.mark.beyond
def test_a_blocked_client_that_hangs_up_frees_its_deliveries_and_keeps_its_publishes(own_node):
    node = own_node()
    mq = Client(node)
    jobs, results = mq.queue("jobs"), mq.queue("results")
    mq.publish(jobs, "job")
    with closing(Wire(node).open(**{"connection.blocked": True})) as wire:
        wire.call(spec.Basic.Get(queue=jobs))
        wire.content()
        node.ctl("set_vm_memory_high_watermark", "0")
        wire.send(*publish(1, results, b"result") * 3)
        wire.expect(spec.Connection.Blocked)
    mq.await_ready(jobs, 1)
    assert mq.ready(results) == 0 and json.loads(node.ctl("list_channels", "--formatter", "json").stdout)[1:] == []
    node.ctl("set_vm_memory_high_watermark", "0.4")
    assert mq.bodies(results, 3) == ["result"] * 3


@pytest.mark.beyond  # RabbitMQ looks only once a minute
def test_a_delivery_held_past_the_consumer_timeout_closes_its_channel(mq, wire):
    queue = mq.queue(consumer_timeout=200)
    mq.publish(queue, "slow")
    began = time.monotonic()
    wire.open().call(spec.Basic.Consume(queue=queue))
    wire.expect(spec.Basic.Deliver)
    wire.content()
    assert "timed out" in wire.channel_closed(406).reply_text and time.monotonic() - began >= 0.2
    assert mq.next(queue).redelivered


@pytest.mark.beyond
@pytest.mark.parametrize(
    "kind, waiting", [("all", "reject nack close"), ("failed", "reject close"), ("returned", "nack"), ("disabled", "")]
)
def test_each_kind_of_retry_holds_back_its_own_requeues(mq, kind, waiting):
    queue = mq.queue(delayed_retry_type=kind, delayed_retry_min=600_000)
    ways = ["reject", "nack", "close"]
    mq.publish(queue, *ways)
    channel = mq.connection.channel()
    rejected, nacked, _ = (mq.get(queue, channel=channel) for _ in ways)
    channel.basic_reject(rejected.tag)
    channel.basic_nack(nacked.tag)
    channel.close()
    assert mq.bodies(queue) == [way for way in ways if way not in waiting]


@pytest.mark.beyond
def test_a_message_that_waits_for_a_retry_still_expires_on_time(mq):
    queue, dead = mq.with_dead_letters(delayed_retry_type="all", delayed_retry_min=600_000, message_ttl=300)
    mq.publish(queue, "m")
    mq.channel.basic_nack(mq.get(queue).tag)
    assert mq.bodies(dead, 1) == ["m"]


@pytest.mark.beyond
def test_a_key_is_free_the_moment_its_message_is_acknowledged(mq, wire):
    queue = mq.queue(message_deduplication=True)
    mq.publish(queue, "first", "repeat", **KEY)
    tag = wire.open().call(spec.Basic.Get(queue=queue)).delivery_tag
    wire.content()
    mq.publish(queue, "repeat while unacknowledged", **KEY)
    wire.send(method(1, spec.Basic.Ack(tag)), *publish(1, queue, b"second", **KEY))
    assert mq.bodies(queue, 1) == ["second"]


@pytest.mark.beyond
def test_a_dead_letter_that_comes_back_is_no_repeat(mq):
    queue = mq.queue(message_deduplication=True, cache_ttl=600_000, dead_letter_exchange="")
    mq.publish(queue, "m", **KEY)
    mq.channel.basic_reject(mq.get(queue).tag, requeue=False)
    assert mq.bodies(queue, 1) == ["m"]


@pytest.mark.beyond
def test_the_oldest_keys_make_room_for_new_ones(mq):
    queue = mq.queue(message_deduplication=True, deduplication_key="message-id", cache_size=2)
    for key in "abbcca":
        mq.publish(queue, key, message_id=key)
    assert mq.bodies(queue) == list("abca")


def test_a_shared_prefetch_serves_every_queue_of_the_channel(mq):
    channel = mq.connection.channel()
    channel.basic_qos(prefetch_count=1, global_qos=True)
    busy, quiet = mq.queue("busy"), mq.queue("quiet")
    mq.publish(busy, *["busy"] * 20)
    mq.publish(quiet, "quiet")
    consumers = [mq.consume(queue, channel=channel) for queue in (busy, quiet)]
    seen = []
    while "quiet" not in seen:
        (holder,) = wait_for(lambda: mq.sleep(0.01) or [consumer for consumer in consumers if consumer.inbox])
        seen += bodies(taken := holder.take(1))
        channel.basic_ack(taken[0].tag)
    assert len(seen) < 10


@pytest.mark.beyond
def test_a_move_pushes_nothing_out_of_a_bounded_queue(node, mq):
    source, bounded = mq.queue("source"), mq.queue("bounded", max_length=2)
    mq.publish(source, *"abc")
    mq.publish(bounded, "there before")
    done = node.ctl("move", source, bounded, code=None)
    assert done.returncode != 0 and "is full" in done.stdout + done.stderr
    assert (mq.bodies(bounded), mq.bodies(source)) == (["there before", "a"], ["b", "c"])


@pytest.mark.beyond
def test_what_ctl_consume_only_read_ahead_is_not_counted_against_its_limit(node, mq):
    queue, dead = mq.with_dead_letters(delivery_limit=0)
    mq.publish(queue, *"abc")
    with open("/dev/full", "w") as full:
        subprocess.run(node.ctl_command("consume", queue), stdout=full, timeout=20)
    assert (mq.bodies(dead, 1), mq.bodies(queue, 2)) == (["a"], ["b", "c"])


@pytest.mark.beyond
def test_http_refuses_what_it_could_only_do_unsafely(node, mq, name):
    def code(verb, path, body=None, user="guest", **headers):
        url = f"{node.http}/api/{path}"
        return requests.request(verb, url, json=body, auth=(user, "guest"), headers=headers, timeout=30).status_code

    assert code("GET", "whoami", Forwarded="for=192.0.2.1") == 401
    assert code("PUT", f"vhosts/{name('v')}", {"tracing": True}) == 400
    assert code("POST", "definitions/%2F", {"users": [], "vhosts": [{"name": "a"}, {"name": "b"}]}) == 400
    later = mq.exchange("x-delayed-message", arguments={"x-delayed-type": "direct"})
    reader = name("reader")
    assert code("PUT", f"users/{reader}", {"password": "guest", "tags": "management"}) == 201
    node.ctl("set_permissions", reader, "", "", ".*")
    assert code("GET", f"exchanges/%2F/{later}/delayed", user=reader) == 200
    assert code("DELETE", f"exchanges/%2F/{later}/delayed?all=true", user=reader) == 401


@pytest.mark.beyond
def test_a_rejection_just_before_its_queue_is_deleted_still_makes_a_dead_letter(mq, wire):
    wire.open()
    for _ in range(20):
        queue, dead = mq.with_dead_letters()
        mq.publish(queue, "m")
        tag = wire.call(spec.Basic.Get(queue=queue)).delivery_tag
        wire.content()
        wire.send(method(1, spec.Basic.Reject(tag, requeue=False)), method(1, spec.Queue.Delete(queue=queue)))
        wire.expect(spec.Queue.DeleteOk)
    assert mq.bodies(dead, 20) == ["m"] * 20
