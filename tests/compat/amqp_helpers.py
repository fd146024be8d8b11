"""Two clients for the messaging tests: `Client` on pika, and `Wire` on a bare socket for exact bytes and order."""

import socket
import struct
import time
from collections import namedtuple
from contextlib import contextmanager

import pika
import pytest
from node import wait_for
from pika import spec
from pika.exceptions import ChannelClosedByBroker, NackError, UnroutableError

QUIET = 0.15  # seconds of silence that count as "nothing more is coming"
CONSTANTS = {
    403: "ACCESS_REFUSED",
    404: "NOT_FOUND",
    405: "RESOURCE_LOCKED",
    406: "PRECONDITION_FAILED",
    501: "FRAME_ERROR",
    504: "CHANNEL_ERROR",
    505: "UNEXPECTED_FRAME",
    530: "NOT_ALLOWED",
    540: "NOT_IMPLEMENTED",
}

Message = namedtuple("Message", "body tag redelivered exchange key properties headers")


def _message(method, properties, body):
    place = method.delivery_tag, method.redelivered, method.exchange, method.routing_key
    return Message(body.decode(), *place, properties, properties.headers or {})


def _check_reply(reply, code):
    got = reply.reply_code, reply.reply_text.split(" ")[0]
    assert got == (code, CONSTANTS[code]), f"expected {code}, got {reply.reply_code} {reply.reply_text}"


def bodies(messages):
    return [message.body for message in messages]


def deaths(message):
    """The x-death header as (queue, reason, count), most recent first."""
    return [(death["queue"], death["reason"], death["count"]) for death in message.headers["x-death"]]


def x(**arguments):
    """`x(max_length=1)` is `{"x-max-length": 1}`."""
    return {"x-" + key.replace("_", "-"): value for key, value in arguments.items()}


class Consumer:
    def __init__(self, channel, queue, **options):
        self.channel, self.inbox = channel, []
        self.tag = channel.basic_consume(queue, lambda _, *parts: self.inbox.append(_message(*parts)), **options)

    def take(self, count):
        """Waits for the next `count` deliveries."""
        deadline = time.monotonic() + 10
        while len(self.inbox) < count:
            assert time.monotonic() < deadline, f"expected {count} deliveries, got {bodies(self.inbox)}"
            self.channel.connection.process_data_events(0.02)
        taken, self.inbox[:] = self.inbox[:count], self.inbox[count:]
        return taken

    def exactly(self, count):
        """Waits for `count` deliveries, and checks that no more follow."""
        taken = self.take(count)
        self.channel.connection.sleep(QUIET)
        assert not self.inbox, f"{bodies(taken)} was followed by {bodies(self.inbox)}"
        return taken


class Client:
    """A connection, and on it `channel` in confirm mode. `name` makes a stem unique, as the fixture does."""

    def __init__(self, node, name=str):
        self.name, self.queues = name, set()
        self.connection = node.connect()
        self._reopen()

    def _reopen(self):
        self.channel = self.connection.channel()
        self.channel.confirm_delivery()

    def queue(self, stem="q", durable=True, **arguments):
        """`queue(message_ttl=5)` declares a queue with x-message-ttl, and returns its name."""
        self.channel.queue_declare(self.name(stem), durable=durable, arguments=x(**arguments))
        self.queues.add(self.name(stem))
        return self.name(stem)

    def exchange(self, kind="direct", stem="x", **options):
        self.channel.exchange_declare(self.name(stem), kind, **options)
        return self.name(stem)

    def bound(self, exchange, key="", stem="q", match=None, **arguments):
        """A queue bound to `exchange`. `match` is the binding's arguments."""
        queue = self.queue(stem, **arguments)
        self.channel.queue_bind(queue, exchange, key, match)
        return queue

    def with_dead_letters(self, **arguments):
        """A queue, and the queue that receives its dead letters."""
        dlx = self.exchange("fanout", "dlx", durable=True)
        dead = self.bound(dlx, stem="dead")
        return self.queue(dead_letter_exchange=dlx, **arguments), dead

    def publish(self, key, *texts, exchange="", **properties):
        for text in texts:
            self.channel.basic_publish(exchange, key, text, pika.BasicProperties(**properties))

    def offer(self, key, text="offer", exchange="", **properties):
        """Publishes as mandatory. Returns "ack", "nack" or "return"."""
        try:
            self.channel.basic_publish(exchange, key, text, pika.BasicProperties(**properties), mandatory=True)
        except UnroutableError:
            return "return"
        except NackError:
            return "nack"
        return "ack"

    def get(self, queue, auto_ack=False, channel=None):
        method, properties, body = (channel or self.channel).basic_get(queue, auto_ack)
        return method and _message(method, properties, body)

    def next(self, queue, auto_ack=False):
        """As `get`, but waits for a message."""
        return wait_for(lambda: self.get(queue, auto_ack), 10)

    def drain(self, queue, count=None):
        """Removes the ready messages, after waiting until there are `count` of them if that is given."""
        if count is not None:
            self.await_ready(queue, count)
        return list(iter(lambda: self.get(queue, auto_ack=True), None))

    def bodies(self, queue, count=None):
        return bodies(self.drain(queue, count))

    def stat(self, queue):
        return self.channel.queue_declare(queue, passive=True).method

    def ready(self, queue):
        return self.stat(queue).message_count

    def await_ready(self, queue, count):
        deadline = time.monotonic() + 10
        while (ready := self.ready(queue)) != count:
            assert time.monotonic() < deadline, f"{queue} holds {ready} ready messages, not {count}"
            time.sleep(0.01)

    def exists(self, queue=None, exchange=None):
        try:
            self.stat(queue) if queue else self.channel.exchange_declare(exchange, passive=True)
        except ChannelClosedByBroker as error:
            self._reopen()
            if error.reply_code != 405:
                _check_reply(error, 404)
                return False
        return True

    def consume(self, queue, prefetch=None, channel=None, **options):
        """A consumer, on a new channel unless one is given."""
        channel = channel or self.connection.channel()
        if prefetch is not None:
            channel.basic_qos(prefetch_count=prefetch)
        return Consumer(channel, queue, **options)

    def sync(self, channel=None):
        """A round trip, after which the broker has seen all that was sent on the channel."""
        (channel or self.channel).exchange_declare("amq.direct", passive=True)

    def sleep(self, seconds):
        self.connection.sleep(seconds)

    @contextmanager
    def refused(self, code):
        """The block makes the broker close a channel with `code` and leave the connection usable."""
        with pytest.raises(ChannelClosedByBroker) as caught:
            yield
            self.sync()
        _check_reply(caught.value, code)
        if self.channel.is_closed:
            self._reopen()

    def close(self):
        if self.connection.is_open:
            self.connection.close()


METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
Frame = namedtuple("Frame", "kind channel payload")


def frame(kind, channel, payload=b""):
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def method(channel, value):
    return pika.frame.Method(channel, value).marshal()


def header(channel, size, encoded=b"\0\0"):
    """A content header. `encoded` is the property flags and values."""
    return frame(HEADER, channel, struct.pack(">HHQ", 60, 0, size) + encoded)


def publish(channel, key, body=b"m", exchange="", mandatory=False, encoded=None, **properties):
    """The frames of one message."""
    start = method(channel, spec.Basic.Publish(exchange=exchange, routing_key=key, mandatory=mandatory))
    encoded = encoded or b"".join(spec.BasicProperties(**properties).encode())
    return [start, header(channel, len(body), encoded), *([frame(BODY, channel, body)] if body else [])]


def short(text):
    return bytes([len(text)]) + text.encode()


def sized(data):
    return struct.pack(">I", len(data)) + data


def table(fields):
    """A field table from values that are already encoded, type octet first."""
    return sized(b"".join(short(key) + value for key, value in fields.items()))


class Wire:
    def __init__(self, node):
        self.socket = socket.create_connection(("127.0.0.1", node.port), timeout=10)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream = self.socket.makefile("rb")

    def send(self, *chunks):
        self.socket.sendall(b"".join(chunks))

    def read(self):
        """The next frame, or None once the broker has hung up."""
        try:
            head = self.stream.read(7)
        except ConnectionResetError:
            return None
        if not head:
            return None
        kind, channel, size = struct.unpack(">BHI", head)
        rest = self.stream.read(size + 1)
        assert rest[size:] == b"\xce", "frame without its end octet"
        return Frame(kind, channel, rest[:size])

    def reply(self):
        """The next frame, which must be a method, decoded and with its `channel` added."""
        got = self.read()
        assert got and got.kind == METHOD, f"expected a method, got {got}"
        decoded = spec.methods[struct.unpack_from(">I", got.payload)[0]]()
        decoded.decode(got.payload, 4)
        decoded.channel = got.channel
        return decoded

    def expect(self, kind):
        got = self.reply()
        assert isinstance(got, kind), f"expected {kind.NAME}, got {got}"
        return got

    def content(self):
        """The encoded properties and the body frames' payloads that follow a method."""
        head, parts = self.read(), []
        assert head.kind == HEADER, f"expected a content header, got {head}"
        while sum(map(len, parts)) < struct.unpack_from(">Q", head.payload, 4)[0]:
            part = self.read()
            assert part[:2] == (BODY, head.channel), f"expected a body frame, got {part}"
            parts.append(part.payload)
        return head.payload[12:], parts

    def call(self, request, kind=None, channel=1):
        """Sends a method, and expects its own -ok or else `kind`."""
        self.send(method(channel, request))
        return self.expect(kind or spec.methods[request.INDEX + 1])

    def login(self, response="\0guest\0guest", mechanism="PLAIN", **capabilities):
        """Goes as far as connection.start-ok, and returns connection.start."""
        self.send(b"AMQP\0\0\x09\x01")
        start = self.expect(spec.Connection.Start)
        self.send(method(0, spec.Connection.StartOk({"capabilities": capabilities}, mechanism, response)))
        return start

    def tune(self, channel_max=100, frame_max=131072, heartbeat=0, **login):
        self.login(**login)
        self.expect(spec.Connection.Tune)
        self.send(method(0, spec.Connection.TuneOk(channel_max, frame_max, heartbeat)))

    def open(self, **options):
        """The whole handshake, and channel 1."""
        self.tune(**options)
        self.call(spec.Connection.Open("/"), channel=0)
        self.call(spec.Channel.Open())
        return self

    def confirms(self, count):
        """Reads confirms until `count` publishes are settled, each once. Returns {sequence number: acked}."""
        settled = {}
        while len(settled) < count:
            got = self.reply()
            assert isinstance(got, (spec.Basic.Ack, spec.Basic.Nack)), f"expected a confirm, got {got}"
            assert got.delivery_tag not in settled, f"{got.delivery_tag} was confirmed twice"
            for number in range(1 if got.multiple else got.delivery_tag, got.delivery_tag + 1):
                settled.setdefault(number, isinstance(got, spec.Basic.Ack))
        return settled

    def channel_closed(self, code, channel=1):
        close = self.expect(spec.Channel.Close)
        _check_reply(close, code)
        assert close.channel == channel, f"channel {close.channel} was closed, not {channel}"
        self.send(method(channel, spec.Channel.CloseOk()))
        return close

    def connection_closed(self, code):
        close = self.expect(spec.Connection.Close)
        _check_reply(close, code)
        assert close.channel == 0, f"connection.close came on channel {close.channel}"
        return close

    def close(self):
        """Drops the socket without a closing handshake."""
        self.stream.close()
        self.socket.close()
