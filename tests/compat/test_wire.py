"""The protocol at the level of bytes: the handshake, framing, and which error closes what."""

import struct
import time
from contextlib import closing

import pytest
from amqp_helpers import BODY, HEADER, HEARTBEAT, METHOD, Client, Wire, frame, header, method, publish, sized, table
from node import IS_RABBITMQ
from pika import spec

Basic, Channel, Connection, Queue = spec.Basic, spec.Channel, spec.Connection, spec.Queue
PUBLISH = method(1, Basic.Publish(routing_key="nowhere"))


@pytest.mark.parametrize(
    "greeting, answer",
    [(b"AMQP\0\0\x09\x07", b"AMQP\0\0\x09\x01"), (b"GET / HT", b"AMQP")],  # to HTTP, RabbitMQ 4.2 offers AMQP 1.0
    ids=["other version", "other protocol"],
)
def test_wrong_protocol_header_is_answered_with_a_supported_one(wire, greeting, answer):
    wire.send(greeting)
    assert wire.stream.read(8).startswith(answer)
    assert wire.read() is None


def test_start_and_tune_announce_what_clients_look_for(wire):
    start = wire.login()
    assert (start.version_major, start.version_minor) == (0, 9)
    assert {b"PLAIN", b"AMQPLAIN"} <= set(start.mechanisms.split())
    wanted = "publisher_confirms exchange_exchange_bindings basic.nack consumer_cancel_notify connection.blocked"
    wanted += " consumer_priorities authentication_failure_close per_consumer_qos direct_reply_to"
    assert [name for name in wanted.split() if start.server_properties["capabilities"].get(name) is not True] == []
    tune = wire.expect(Connection.Tune)
    assert (tune.channel_max, tune.frame_max, tune.heartbeat) == (2047, 131072, 60)


def test_amqplain_login(wire):
    wire.open(
        mechanism="AMQPLAIN", response=table({"LOGIN": b"S" + sized(b"guest"), "PASSWORD": b"S" + sized(b"guest")})[4:]
    )
    assert wire.call(Queue.Declare(queue="", exclusive=True)).queue


@pytest.mark.parametrize("response", ["\0guest\0wrong", "\0nobody\0guest"], ids=["password", "user"])
def test_failed_login_is_403_for_clients_that_asked(wire, response):
    wire.login(response, authentication_failure_close=True)
    wire.connection_closed(403)


def test_failed_login_only_hangs_up_on_other_clients(wire):
    wire.login("\0guest\0wrong")
    assert wire.read() is None


def test_unknown_vhost(wire):
    wire.tune()
    wire.send(method(0, Connection.Open("no such vhost")))
    wire.connection_closed(530)


@pytest.mark.parametrize("asked", [{"frame_max": 4095}, {"frame_max": 131073}, {"channel_max": 2048}], ids=str)
def test_tuning_outside_the_limits_is_answered_by_hanging_up(wire, asked):
    wire.tune(**asked)
    assert wire.read() is None


def test_one_channel_more_than_channel_max(wire):
    wire.open(channel_max=2).call(Channel.Open(), channel=2)
    wire.send(method(3, Channel.Open()))
    wire.connection_closed(530)


@pytest.mark.parametrize("frame_max", [8192, pytest.param(4096, marks=pytest.mark.beyond)])  # RabbitMQ 3.13 takes 4096
def test_deliveries_respect_the_frame_max_of_the_receiver(mq, wire, frame_max):
    queue, body = mq.queue(), bytes(range(256)) * 400
    mq.publish(queue, body)
    wire.open(frame_max=frame_max).call(Basic.Get(queue=queue))
    _, parts = wire.content()
    assert b"".join(parts) == body
    assert max(map(len, parts)) + 8 <= frame_max


FATAL = {
    "bad frame end": (501, method(1, Basic.Qos())[:-1] + b"\0"),
    "oversized frame": (501, PUBLISH + header(1, 9000) + frame(BODY, 1, bytes(9000))),
    "unknown frame type": (501, frame(9, 1)),
    "truncated method": (501, frame(METHOD, 1, struct.pack(">HHHB", 50, 10, 0, 200))),
    "method on unopened channel": (504, method(2, Basic.Qos())),
    "channel opened twice": (504, method(1, Channel.Open())),
    "channel method on channel 0": (504, method(0, Basic.Qos())),
    "header without publish": (505, header(1, 0)),
    "body before header": (505, PUBLISH + frame(BODY, 1, b"a")),
    "method inside content": (505, PUBLISH + header(1, 2) + frame(BODY, 1, b"a") + method(1, Basic.Qos())),
    "header of another class": (505, PUBLISH + frame(HEADER, 1, struct.pack(">HHQH", 50, 0, 0, 0))),
    "heartbeat on a channel": (505, frame(HEARTBEAT, 1)),
    "immediate": (540, method(1, Basic.Publish(immediate=True)) + header(1, 0)),
    "prefetch size": (540, method(1, Basic.Qos(prefetch_size=1))),
    "recover without requeue": (540, method(1, Basic.Recover(requeue=False))),
}


@pytest.mark.parametrize("code, data", FATAL.values(), ids=FATAL)
def test_error_closes_its_connection_and_no_other(mq, wire, code, data):
    wire.open(frame_max=8192).send(data)
    wire.connection_closed(code)
    mq.sync()


def test_reused_consumer_tag_closes_the_connection(mq, wire):
    consume = Basic.Consume(queue=mq.queue(), consumer_tag="mine")
    wire.open().call(Channel.Open(), channel=2)
    assert [wire.call(consume, channel=number).consumer_tag for number in (1, 2)] == ["mine", "mine"]
    wire.send(method(1, consume))
    wire.connection_closed(530)


def test_failed_channel_ignores_frames_until_close_ok_and_can_be_reopened(mq, wire, name):
    queue = mq.queue()
    mq.publish(queue, "a")
    wire.open().call(Channel.Open(), channel=2)
    wire.call(Basic.Get(queue=queue))
    wire.content()
    wire.send(method(1, Queue.Declare(queue=name("missing"), passive=True)), *publish(1, queue), method(1, Basic.Qos()))
    close = wire.channel_closed(404)
    assert (close.class_id, close.method_id) == (50, 10)
    wire.call(Basic.Qos(), channel=2)
    wire.call(Channel.Open())
    mq.await_ready(queue, 1)
    again = wire.call(Basic.Get(queue=queue))
    assert (again.delivery_tag, again.redelivered, again.message_count) == (1, True, 0)


def test_no_wait_methods_take_effect_without_a_reply(wire, name):
    queue, exchange = name("q"), name("x")
    wire.open().send(
        method(1, spec.Exchange.Declare(exchange=exchange, type="fanout", auto_delete=True, nowait=True)),
        method(1, Queue.Declare(queue=queue, exclusive=True, nowait=True)),
        method(1, Queue.Bind(queue=queue, exchange=exchange, nowait=True)),
        *publish(1, "", b"purged", exchange),
        method(1, Queue.Purge(queue=queue, nowait=True)),
        method(1, Basic.Consume(queue=queue, consumer_tag="mine", nowait=True)),
        *publish(1, "", b"kept", exchange),
    )
    assert wire.expect(Basic.Deliver).consumer_tag == "mine"
    assert wire.content()[1] == [b"kept"]
    wire.send(method(1, Basic.Cancel("mine", nowait=True)), method(1, Queue.Delete(queue=queue, nowait=True)))
    wire.send(method(1, spec.Confirm.Select(nowait=True)), *publish(1, queue, mandatory=True))
    wire.expect(Basic.Return)
    wire.content()
    assert wire.confirms(1) == {1: True}


def test_frames_may_arrive_a_byte_at_a_time(mq, wire, monkeypatch):
    def trickle(*chunks):
        for byte in b"".join(chunks):
            wire.socket.sendall(bytes([byte]))
            time.sleep(0.001)

    queue = mq.queue()
    monkeypatch.setattr(wire, "send", trickle)
    wire.open().send(*publish(1, queue, b"slowly", headers={"k": "v"}))
    message = mq.next(queue)
    assert (message.body, message.headers) == ("slowly", {"k": "v"})


def test_content_may_interleave_across_channels_and_with_heartbeats(mq, wire):
    queue = mq.queue()
    wire.open().call(Channel.Open(), channel=2)
    one, two = ([method(n, Basic.Publish(routing_key=queue)), header(n, 3)] for n in (1, 2))
    one += [frame(BODY, 1, part) for part in (b"o", b"n", b"e")]
    two += [frame(BODY, 2, part) for part in (b"t", b"w", b"o")]
    wire.send(*(first + frame(HEARTBEAT, 0) + second for first, second in zip(one, two)))
    assert sorted(mq.bodies(queue, 2)) == ["one", "two"]


def test_closing_keeps_finished_publishes_and_discards_an_unfinished_one(mq, wire):
    queue = mq.queue()
    wire.open().call(Channel.Open(), channel=2)
    wire.send(
        method(2, Basic.Publish(routing_key=queue)), header(2, 8), frame(BODY, 2, b"half"), *publish(1, queue) * 100
    )
    wire.call(Connection.Close(200, "", 0, 0), channel=0)
    assert mq.bodies(queue, 100) == ["m"] * 100


def test_heartbeats_keep_a_connection_and_silence_ends_it(mq, wire):
    queue = mq.queue()
    mq.publish(queue, "held")
    wire.open(heartbeat=1).call(Basic.Get(queue=queue))
    wire.content()
    began = time.monotonic()
    while time.monotonic() - began < 3.5:
        assert wire.read() == (HEARTBEAT, 0, b"")
        wire.send(frame(HEARTBEAT, 0))
    assert mq.ready(queue) == 0
    began = time.monotonic()
    while got := wire.read():
        assert got.kind == HEARTBEAT and time.monotonic() - began < 6
    assert time.monotonic() - began > (1.9 if IS_RABBITMQ else 2.5)  # RabbitMQ allows two to three intervals
    assert mq.next(queue).redelivered


@pytest.mark.beyond  # RabbitMQ 3.13 takes up to 128 MiB, and 4.2 only 16 MiB
def test_default_size_limit_admits_more_than_16_mib(mq):
    queue = mq.queue()
    mq.publish(queue, bytes(17 << 20))
    assert len(mq.get(queue, auto_ack=True).body) == 17 << 20


def test_configured_limits(own_node):
    node = own_node("max_message_size = 20000", "frame_max = 16384", "channel_max = 7", "heartbeat = 11")
    with closing(Wire(node)) as wire:
        wire.login()
        tune = wire.expect(Connection.Tune)
        assert (tune.channel_max, tune.frame_max, tune.heartbeat) == (7, 16384, 11)
    with closing(Client(node)) as mq:
        queue = mq.queue()
        with mq.refused(406):
            mq.publish(queue, "m" * 20001)
        mq.publish(queue, "m" * 20000, app_id="only the body counts")
        assert [len(body) for body in mq.bodies(queue)] == [20000]
