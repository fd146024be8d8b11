"""The promises, under loads and faults that broke them. Needs `cc`, and root for the small disks."""

import contextlib
import json
import math
import os
import subprocess
import threading
import time

import pytest
import requests
from amqp_helpers import Client, Wire, frame, method
from node import wait_for
from pika import spec
from strain import (
    BY_ID,
    MB,
    Publisher,
    alarm,
    declare,
    depth,
    drain,
    fan_out,
    fill,
    free_space,
    hold_all_and_hang_up,
    offer,
    peak,
    proc,
    reset_peak,
    rss,
    soon,
    swallow,
    template,
    watermark,
    written,
)

pytestmark = pytest.mark.beyond


def test_read_errors_that_pass_cost_no_message(shim, own_node):
    node = own_node()
    declare(node, ["q"])
    fill(node, template("q", 1000), 5000)
    node.restart()
    (shim / "eio").touch()
    threading.Timer(12, (shim / "eio").unlink).start()
    assert len(drain(node, "q", quiet=15)) == 5000


def test_a_confirmed_persistent_repeat_of_a_transient_original_survives_a_restart(own_node):
    node = own_node()
    client = Client(node)
    client.queue("q", **BY_ID)
    client.publish("q", "order", message_id="17")
    client.publish("q", "order", message_id="17", delivery_mode=2)
    node.restart()
    assert Client(node).bodies("q") == ["order"]


@pytest.mark.parametrize("stop", ["SIGKILL", "SIGTERM"])
def test_a_nacked_message_never_becomes_ready_in_the_queue_that_refused_it(own_node, stop):
    node = own_node()
    declare(node, ["dead"])
    declare(
        node,
        ["q"],
        max_length=10,
        overflow="reject-publish-dlx",
        dead_letter_exchange="",
        dead_letter_routing_key="dead",
    )
    for _ in range(3):
        publisher = Publisher(node, timeout=5)
        threading.Thread(target=offer, args=(publisher, template("q", 200), 10**7), daemon=True).start()
        wait_for(lambda: len(publisher.nacked) > 50_000, 15)
        (node.kill(), node.resume()) if stop == "SIGKILL" else node.restart()
        assert soon(lambda: depth(node, "q") == 10, 3), f"{depth(node, 'q')} are ready under a limit of 10"


@pytest.mark.parametrize("lifetime", [{}, {"cache_ttl": 8000}], ids=["while-queued", "cache-ttl"])
def test_the_alarm_clears_once_no_deduplication_key_is_in_force(own_node, lifetime):
    node = own_node(watermark(60))
    queues = [f"q{n}" for n in range(4)]
    declare(node, queues, **BY_ID, **lifetime)
    publisher = Publisher(node, timeout=2)
    offer(publisher, [template(q, message_id="#" * 12) for q in queues], 2_000_000)
    publisher.close()
    for queue in queues:
        node.ctl("purge_queue", queue)
    time.sleep(9 if lifetime else 1)
    cleared, memory = soon(lambda: not alarm(node), 5), rss(node)
    node.restart()
    time.sleep(1)
    assert (cleared, not alarm(node)) == (True, True), (
        f"empty queues take {memory // MB} MB, and {rss(node) // MB} after a restart"
    )


def test_requeueing_a_quorum_backlog_stays_under_the_watermark(own_node):
    node = own_node(watermark(100))
    hold_all_and_hang_up(node, 2_000_000)
    time.sleep(2)
    assert peak(node) // MB < 125


def test_a_consumer_frees_a_broker_that_crashed_a_few_times_under_the_disk_alarm(on_disk):
    disk, node = on_disk("300M")
    declare(node, ["q"])
    publisher = Publisher(node, timeout=2)
    offer(publisher, template("q", 100_000), 4000)
    time.sleep(1)
    for _ in range(8):
        node.kill()
        node.resume()
        Client(node).get("q", auto_ack=True)
        time.sleep(0.3)
    assert len(drain(node, "q")) > 1000
    assert soon(lambda: not alarm(node), 10), f"the queue is empty, and {free_space(disk) // MB} MB are free"


def test_a_fan_out_does_not_outrun_the_disk_alarm(on_disk):
    disk, node = on_disk("300M")
    fan_out(node, 200)
    offer(Publisher(node, timeout=3), template("", MB, "amq.fanout"), 10, one_by_one=True)
    time.sleep(4)
    assert free_space(disk) // MB >= 25


def test_large_messages_to_many_consumers_stay_under_the_watermark(own_node):
    node = own_node(watermark(200))
    declare(node, ["q"])
    fill(node, template("q", 20 * MB), 30)
    time.sleep(2)
    reset_peak(node)

    def work(wire):
        wire.call(spec.Basic.Qos(prefetch_count=1))
        wire.call(spec.Basic.Consume(queue="q", consumer_tag="c"))
        # Most of them have to wait until the others have read theirs.
        with contextlib.suppress(TimeoutError):
            for _ in range(200):  # 2 MB/s
                wire.socket.recv(40_000)
                time.sleep(0.02)

    workers = [threading.Thread(target=work, args=(Wire(node).open(),)) for _ in range(30)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
    assert peak(node) // MB < 250


def test_a_trickle_into_many_queues_can_be_paged_out(own_node):
    """60 MB of bodies. Published at once, they leave the broker at about 40 MB."""
    node = own_node(watermark(80))
    fan_out(node, 5000)
    publisher = Publisher(node, timeout=3)
    for sent in range(1, 61):
        confirmed = offer(publisher, template("", 200, "amq.fanout"), 1)
        assert confirmed == sent, f"blocked at {confirmed * 5000} messages, after a peak of {peak(node) // MB} MB"
        time.sleep(0.55)


def test_a_trickle_into_many_queues_costs_the_same_at_any_depth(own_node):
    node = own_node()
    fan_out(node, 5000)
    publisher, marks = Publisher(node), []
    for _ in range(41):
        publisher.send(template("", 200, "amq.fanout"), 1).wait()
        time.sleep(0.7)
        marks.append(written(node) // MB)
    first, last = marks[10] - marks[0], marks[40] - marks[30]
    assert last < 1.5 * first, f"10 MB of messages wrote {first} MB at first, and {last} MB later"


def test_memory_is_steady_while_a_sync_stalls(shim, own_node):
    node = own_node()
    declare(node, ["q"])
    publishers = [Publisher(node, timeout=20) for _ in range(100)]
    (shim / "stall").touch()
    for publisher in publishers:
        threading.Thread(target=offer, args=(publisher, template("q", 1000), 10**6), daemon=True).start()
    time.sleep(4)
    before = rss(node)
    time.sleep(12)
    assert (rss(node) - before) // MB < 5


def test_a_queues_keys_are_not_rewritten_for_traffic_elsewhere(own_node):
    node = own_node()
    declare(node, ["keyed"], **BY_ID, cache_ttl=3_600_000)
    declare(node, ["plain"])
    swallow(node, "keyed", no_ack=True), swallow(node, "plain", no_ack=True)
    fill(node, template("keyed", message_id="#" * 12), 1_000_000)
    time.sleep(4)
    before, publisher = written(node), Publisher(node)
    for _ in range(5):
        publisher.send(template("plain", 10_000), 110).wait()
        time.sleep(1)
    assert (written(node) - before) // MB < 55, "for 5.5 MB of messages"


def test_listing_queues_under_many_policies_stalls_no_other_vhost(own_node):
    node = own_node()
    queue = {"vhost": "/", "durable": True, "auto_delete": False, "arguments": {}}
    policy = {"vhost": "/", "apply-to": "queues", "definition": {"max-length": 1000}, "priority": 0}
    definitions = {
        "vhosts": [{"name": "other"}],
        "permissions": [{"user": "guest", "vhost": "other", "configure": ".*", "write": ".*", "read": ".*"}],
        "queues": [{**queue, "name": f"t{n % 1000}.q{n}"} for n in range(50_000)],
        "policies": [{**policy, "name": f"p{n}", "pattern": f"^t{n}\\."} for n in range(1000)],
    }
    (node.dir / "definitions.json").write_text(json.dumps(definitions))
    node.ctl("import_definitions", node.dir / "definitions.json")
    bystander, declarers = node.connect("other").channel(), [Wire(node).open() for _ in range(os.cpu_count())]
    listing, worst = subprocess.Popen(node.ctl_command("list_queues"), stdout=subprocess.DEVNULL), 0
    while listing.poll() is None:
        for wire in declarers:
            wire.send(method(1, spec.Queue.Declare(exclusive=True)))
            time.sleep(0.01)
        began = time.monotonic()
        bystander.exchange_declare("amq.direct", passive=True)
        worst = max(worst, time.monotonic() - began)
    assert worst < 0.5


def test_many_paged_queues_are_not_read_over_and_over(own_node):
    node = own_node(watermark(200))
    queues = fan_out(node, 1000)
    fill(node, template("", 256, "amq.fanout"), 1000)
    node.restart()
    wire, before = Wire(node).open(), proc(node, "io", "rchar")
    wire.call(spec.Basic.Qos(prefetch_count=1))
    wire.send(
        *(method(1, spec.Basic.Consume(queue=q, consumer_tag=f"{n:04}", nowait=True)) for n, q in enumerate(queues))
    )
    for _ in range(3 * 100_000):
        if (got := wire.read()).kind == 1:
            wire.send(frame(1, 1, b"\0\x3c\0\x50" + got.payload[9:17] + b"\0"))
    assert (proc(node, "io", "rchar") - before) // MB < 900, "for a tenth of a backlog of 300 MB"


def test_a_key_blocks_repeats_for_its_whole_ttl(own_node):
    node = own_node()
    declare(node, ["q"], **BY_ID, cache_ttl=3_600_000)
    fill(node, template("q", message_id="#" * 12), 1_000_001)
    fill(node, template("q", message_id="#" * 12), 1)
    assert depth(node, "q") == 1_000_001


def test_a_backlog_that_nobody_saw_is_not_marked_redelivered(own_node):
    node = own_node()
    declare(node, ["q"])
    fill(node, template("q"), 100)
    time.sleep(1)
    node.kill()
    node.resume()
    assert sum(message.redelivered for message in Client(node).drain("q")) == 0


def test_queues_that_dead_letter_into_each_other_stay_under_the_watermark(own_node):
    """Each copy goes on to every queue that it has not died in, so one message becomes nearly a million."""
    node = own_node(watermark(100))
    queues = fan_out(node, 10, message_ttl=1, dead_letter_exchange="amq.fanout")
    fill(node, template(queues[0]), 1)
    copies, bystander = sum(math.perm(9, hops) for hops in range(10)), Client(node)
    bystander.queue("other")
    while sum(depth(node, queue, "message_stats")["publish"] for queue in queues) < copies:
        assert bystander.ready("other") == 0
    assert peak(node) // MB < 125


def test_messages_that_cannot_be_read_are_shown_and_only_an_operator_drops_them(own_node):
    node = own_node()
    declare(node, ["q"])
    fill(node, template("q", 1000), 5000)
    node.restart()
    node.kill()
    for segment in node.dir.glob("**/segment-*"):
        segment.unlink()
    node.resume()
    assert drain(node, "q") == []
    wait_for(lambda: depth(node, "q", "messages_unreadable") == 5000)
    assert "cannot be read from disk: 5000" in node.ctl("status").stdout
    metrics = requests.get(f"{node.http}/metrics", auth=("guest", "guest")).text
    assert "\nleveret_messages_unreadable 5000\n" in metrics
    assert "Dropped 5000 messages" in node.ctl("drop_unreadable", "q").stdout
    node.restart()
    assert node.ctl("-s", "list_queues", "messages", "messages_unreadable").stdout.split() == ["0", "0"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_start_with_the_clock_a_day_behind_puts_off_no_deadline(shim, own_node, restarts):
    node = own_node()
    declare(node, ["due"])
    declare(node, ["waiting"], message_ttl=3000, dead_letter_exchange="", dead_letter_routing_key="due")
    fill(node, template("waiting"), 1)
    node.kill()
    (shim / "yesterday").touch()
    node.resume()
    (shim / "yesterday").unlink()
    if restarts:
        node.restart()
    wait_for(lambda: depth(node, "due") == 1, 20)
