"""Publishers and consumers. Each is one session, which `Clients.keep` starts again whenever its connection ends."""

import itertools
import random
import socket
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPConnectionError, ChannelWrongStateError, ConnectionClosedByBroker, NackError

from .lanes import LANES, QUEUES, RETRY_SECONDS, SHORT_LIVED, Lane
from .ledger import CLOCK_TOLERANCE_SECONDS, Entry, Ledger, Promise

CONNECTION_FORCED = 320
MEAN_SESSION_SECONDS = 20
# One message in five fails in `retry` for this long, which takes it through the dead-letter queue and a replay.
POISON_SECONDS = 3

Session = Callable[[BlockingChannel], None]
Delivery = tuple[Any, Any, bytes]


def random_body() -> bytes:
    (most,) = random.choices([300, 8_000, 80_000, 1_200_000], [70, 25, 4.6, 0.4])
    return random.randbytes(random.randrange(most))


class Clients:
    def __init__(self, port: int, ledger: Ledger) -> None:
        self.parameters = pika.ConnectionParameters("127.0.0.1", port, heartbeat=0)
        self.ledger = ledger
        self.transactions = itertools.count()
        self.draining = Event()
        self.done = Event()

    @contextmanager
    def channel(self) -> Iterator[BlockingChannel]:
        """Ends by cutting the connection, with whatever is in flight."""
        connection: Any = pika.BlockingConnection(self.parameters)
        try:
            yield connection.channel()
        finally:
            if connection.is_open:
                self.ledger.count("dropped connections")
                with suppress(OSError, AMQPConnectionError):
                    connection._impl._transport._sock.shutdown(socket.SHUT_RDWR)  # pika has no public way.
                    connection.close()

    def attempt(self, session: Session) -> None:
        try:
            with self.channel() as channel:
                session(channel)
        except ConnectionClosedByBroker as error:
            if error.reply_code != CONNECTION_FORCED:
                self.ledger.fault(f"the broker closed a connection: {error!r}")
        except (AMQPConnectionError, AMQPConnectorException, ChannelWrongStateError, OSError):
            time.sleep(random.uniform(0.1, 0.4))
        except Exception:
            self.ledger.fault(traceback.format_exc())

    def keep(self, session: Session, until: Event) -> Thread:
        def repeat() -> None:
            while not until.is_set():
                self.attempt(session)

        thread = Thread(target=repeat, daemon=True)
        thread.start()
        return thread

    def prepare(self) -> None:
        """Declares everything once only, so that losing a definition loses messages, and builds the backlogs."""
        with self.channel() as channel:
            for queue, arguments in QUEUES.items():
                channel.queue_declare(queue, durable=True, arguments=arguments)
            plugin_type: Any = "x-delayed-message"
            channel.exchange_declare("later", plugin_type, durable=True, arguments={"x-delayed-type": "direct"})
            channel.tx_select()
            for lane in LANES:
                for queue, *_ in lane.destinations() if lane.exchange else ():
                    channel.queue_bind(queue, lane.exchange, lane.name)
                self.transact(channel, lane, lane.standing, commit=True)

    def send(self, channel: BlockingChannel, lane: Lane, transaction: int | None = None) -> Entry:
        body = random_body()
        wait_ms = random.randrange(1, 8000) if lane.expires or lane.delayed else 0
        entry = self.ledger.sending(lane, body, wait_ms / 1000, transaction)
        properties = pika.BasicProperties(
            delivery_mode=2,
            message_id=str(entry.id),
            priority=random.randrange(4) if lane.name == "priority" else None,
            expiration=str(wait_ms) if lane.expires else None,
            headers={"x-delay": wait_ms} if lane.delayed else None,
        )
        try:
            for _ in range(1 + lane.sent_twice):
                channel.basic_publish(lane.exchange, lane.name, body, properties, mandatory=True)
        except NackError:
            self.ledger.fault(f"{entry} was refused")
        return entry

    def transact(self, channel: BlockingChannel, lane: Lane, size: int, commit: bool) -> None:
        transaction = next(self.transactions)
        entries = [self.send(channel, lane, transaction) for _ in range(size)]
        if commit:
            channel.tx_commit()
        else:
            channel.tx_rollback()
        self.ledger.answered(entries, Promise.CONFIRMED if commit else Promise.WITHDRAWN)

    def publish(self, lane: Lane, channel: BlockingChannel) -> None:
        end = time.monotonic() + random.expovariate(1 / MEAN_SESSION_SECONDS)
        if lane.transacted:
            channel.tx_select()
        else:
            channel.confirm_delivery()
        while not self.draining.wait(random.expovariate(lane.per_second)) and time.monotonic() < end:
            if lane.short_lived:
                channel.queue_declare(lane.name, durable=True, arguments=SHORT_LIVED)
                self.transact(channel, lane, random.randint(1, 20), commit=True)
                channel.queue_delete(lane.name)
            elif lane.transacted:
                self.transact(channel, lane, random.randint(1, 5), commit=random.random() < 0.8)
            else:
                self.ledger.answered([self.send(channel, lane)], Promise.CONFIRMED)

    def batches(self, channel: BlockingChannel, queue: str) -> Iterator[list[Delivery]]:
        """What a consumer gets in one session, a few at a time, held back where a backlog is to stand."""
        end = time.monotonic() + random.expovariate(1 / MEAN_SESSION_SECONDS)
        standing = sum(lane.standing for lane in LANES if lane.name == queue)
        held: deque[Delivery] = deque()
        channel.basic_qos(prefetch_count=random.choice([10, 50, 500]))
        channel.basic_consume(queue, lambda _, *delivery: held.append(delivery))
        while not self.done.wait(0.01 if self.draining.is_set() else 0.15) and time.monotonic() < end:
            channel.connection.process_data_events(0)
            room = self.ledger.waiting[queue] - standing if standing and not self.draining.is_set() else len(held)
            if batch := [held.popleft() for _ in range(min(room, len(held)))]:
                yield batch

    def consume(self, queue: str, channel: BlockingChannel) -> None:
        """Most sessions commit their acks, after which a second delivery is a fault."""
        transacted = random.random() < 0.7
        if transacted:
            channel.tx_select()
        for batch in self.batches(channel, queue):
            entries = [self.ledger.received(queue, int(properties.message_id), body) for _, properties, body in batch]
            channel.basic_ack(batch[-1][0].delivery_tag, multiple=True)
            if transacted:
                channel.tx_commit()
                self.ledger.settled(queue, entries)

    def relay(self, channel: BlockingChannel) -> None:
        """Acks and republishes in one transaction, so a torn one loses or repeats a message."""
        channel.tx_select()
        for batch in self.batches(channel, "tx"):
            for method, properties, body in batch:
                channel.basic_publish("", "tx.relayed", body, properties)
                channel.basic_ack(method.delivery_tag)
            channel.tx_commit()

    def retry(self, channel: BlockingChannel) -> None:
        rejected_at: dict[int, float] = {}
        for batch in self.batches(channel, "retry"):
            for method, properties, body in batch:
                message_id = int(properties.message_id)
                waited = time.time() - rejected_at.pop(message_id, 0)
                # A replay sends a dead letter back at once, with no count.
                retried = (properties.headers or {}).get("x-delivery-count")
                if retried and waited < RETRY_SECONDS - CLOCK_TOLERANCE_SECONDS:
                    self.ledger.fault(f"message {message_id} was retried after only {waited:.3f} s")
                if message_id % 5 == 0 and time.time() < self.ledger.entries[message_id].due + POISON_SECONDS:
                    self.ledger.count("rejections")
                    rejected_at[message_id] = time.time()
                    channel.basic_reject(method.delivery_tag, requeue=True)
                else:
                    self.ledger.received("retry", message_id, body)
                    channel.basic_ack(method.delivery_tag)

    def empty(self, queue: str, channel: BlockingChannel) -> None:
        """Takes what is there now, and leaves nothing unacknowledged for a purge to miss."""
        channel.tx_select()
        entries = []
        for _ in range(channel.queue_declare(queue, passive=True).method.message_count or 0):
            delivery: Any = channel.basic_get(queue)
            method, properties, body = delivery
            entries.append(self.ledger.received(queue, int(properties.message_id), body))
            channel.basic_ack(method.delivery_tag)
        channel.tx_commit()
        self.ledger.settled(queue, entries)
