"""A backlog costs disk rather than memory, and the disk comes back."""

import json
import os
import threading
from contextlib import closing
from pathlib import Path

import pytest
from amqp_helpers import Client, Wire, method, publish, x
from node import wait_for
from pika import spec

pytestmark = pytest.mark.beyond

MB = 1_000_000
WATERMARK = "vm_memory_high_watermark.absolute = 100MB"


def status(node):
    return json.loads(node.ctl("status", "--formatter", "json").stdout)


def peak_bytes(node):
    (line,) = [line for line in Path(f"/proc/{node.pid}/status").read_text().splitlines() if line.startswith("VmHWM")]
    return int(line.split()[1]) * 1024


def segment_bytes(node):
    sizes = []
    for path in (node.dir / "data").glob("segment-*"):
        try:
            sizes.append(path.stat().st_size)
        except FileNotFoundError:
            pass
    return sum(sizes)


def column(node, queue, name):
    rows = json.loads(node.ctl("list_queues", "name", name, "--formatter", "json").stdout)
    return {row["name"]: row[name] for row in rows}[queue]


def flood(node, frames, times):
    """Sends `frames` that many times, and waits until the broker has acted on all."""
    with closing(Wire(node).open()) as wire:
        wire.socket.settimeout(60)
        for _ in range(times):
            wire.send(frames)
        wire.call(spec.Basic.Qos())


def messages(key, count, size=1000, exchange="", **properties):
    return b"".join(publish(1, key, bytes(size), exchange, **properties)) * count


def fan_out(node, queues, **arguments):
    with closing(Wire(node).open()) as wire:
        for number in range(queues):
            wire.send(
                method(1, spec.Queue.Declare(queue=f"q{number}", durable=True, nowait=True, arguments=x(**arguments))),
                method(1, spec.Queue.Bind(queue=f"q{number}", exchange="amq.fanout", nowait=True)),
            )
        wire.call(spec.Basic.Qos())


def test_a_consumer_that_never_acknowledges_does_not_exhaust_memory(own_node):
    node = own_node(WATERMARK)
    Client(node).queue()
    hoarder = Wire(node).open()
    hoarder.call(spec.Basic.Consume(queue="q"))
    hoarder.socket.settimeout(None)
    threading.Thread(target=lambda: all(iter(lambda: hoarder.socket.recv(1 << 20), b"")), daemon=True).start()
    flood(node, messages("q", 1000), 400)
    wait_for(lambda: column(node, "q", "messages_unacknowledged") == 400_000, 30)
    assert peak_bytes(node) < 110 * MB
    hoarder.send(method(1, spec.Basic.Ack(399_999, multiple=True)))
    wait_for(lambda: column(node, "q", "message_bytes") == 1000)
    wait_for(lambda: segment_bytes(node) < 2 * MB, 30)


def test_a_priority_queue_keeps_its_order_on_disk(own_node):
    node = own_node()
    mq = Client(node)
    mq.queue(max_priority=2, queue_mode="lazy")
    flood(node, b"".join(messages("q", 1, 10_000, priority=n % 3, message_id=str(n)) for n in range(3000)), 1)
    wait_for(lambda: column(node, "q", "memory") < 5 * MB)
    order = [int(message.properties.message_id) for message in mq.consume("q", auto_ack=True).take(3000)]
    assert order == sorted(range(3000), key=lambda n: -(n % 3))


def test_one_old_message_does_not_hold_the_space_of_the_rest(own_node):
    node = own_node()
    mq = Client(node)
    idle, busy = mq.queue("idle", queue_mode="lazy"), mq.queue("busy")
    flood(node, messages(idle, 1, 100_000, delivery_mode=2) + messages(busy, 30_000, delivery_mode=2), 4)
    assert segment_bytes(node) > 80 * MB
    assert mq.channel.queue_purge(busy).method.message_count == 120_000
    wait_for(lambda: segment_bytes(node) < 3 * MB, 30)
    node.kill()
    node.resume()
    assert [len(body) for body in Client(node).bodies(idle)] == [100_000] * 4


def test_ten_thousand_durable_queues_share_their_files(own_node):
    node = own_node()
    fan_out(node, 10_000)
    flood(node, messages("", 1, 100, "amq.fanout", delivery_mode=2), 1)
    node.restart()
    assert status(node)["totals"]["queue_count"] == 10_000 and column(node, "q9999", "messages") == 1
    assert len(os.listdir(node.dir / "data")) < 10 and len(os.listdir(f"/proc/{node.pid}/fd")) < 50


def test_a_wide_fan_out_stays_near_the_watermark_running_and_recovering(own_node):
    node = own_node(WATERMARK)
    fan_out(node, 100)
    flood(node, messages("", 5000, exchange="amq.fanout", delivery_mode=2), 1)
    node.ctl("declare", "queue", "waits for the journal")
    assert peak_bytes(node) < 130 * MB
    node.kill()
    node.resume()
    assert column(node, "q99", "messages") == 5000 and peak_bytes(node) < 200 * MB


def test_transactions_are_paced_like_other_publishes(own_node):
    node = own_node(WATERMARK)
    fan_out(node, 100)
    with closing(Wire(node).open()) as wire:
        wire.call(spec.Tx.Select())
        for _ in range(60):
            wire.send(messages("", 100, exchange="amq.fanout"))
            wire.call(spec.Tx.Commit())
    assert column(node, "q0", "messages") == 6000 and peak_bytes(node) < 120 * MB


def test_many_publishers_cannot_hold_up_the_alarm_with_their_buffers(own_node):
    node = own_node("vm_memory_high_watermark.absolute = 60MB")
    Client(node).queue()
    publishers = [threading.Thread(target=flood, args=(node, messages("q", 100), 20), daemon=True) for _ in range(150)]
    for publisher in publishers:
        publisher.start()
    wait_for(lambda: column(node, "q", "messages") == 300_000, 60)


def test_thousands_of_queues_dead_letter_into_one_while_memory_is_short(own_node):
    node = own_node(WATERMARK)
    Client(node).queue("dead")
    fan_out(node, 8000, message_ttl=2000, dead_letter_exchange="", dead_letter_routing_key="dead")
    flood(node, messages("", 20, exchange="amq.fanout"), 1)
    wait_for(lambda: column(node, "dead", "messages") == 160_000, 30)
