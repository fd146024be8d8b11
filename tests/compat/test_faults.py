"""Power cuts and full disks, on a real ext4 file system in a loop device. Needs root."""

import json
import os
import subprocess
import time

import pika
import pytest
from node import wait_for

pytestmark = pytest.mark.beyond

PERSISTENT = pika.BasicProperties(delivery_mode=2)


def confirming(node):
    channel = node.connect(blocked_connection_timeout=2).channel()
    channel.confirm_delivery()
    return channel


def drain(node, queue):
    channel = node.connect().channel()
    numbers = []
    for method, _, body in channel.consume(queue, auto_ack=True, inactivity_timeout=1.5):
        if method is None:
            return numbers
        numbers.append(int(body[:8]))


def numbered(number, size):
    return b"%08d" % number + os.urandom(size - 8)


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_every_confirmed_message_survives_a_power_cut(on_disk, queue_type):
    disk, node = on_disk("1G")
    channel = confirming(node)
    channel.queue_declare("orders", durable=True, arguments={"x-queue-type": queue_type})
    for number in range(300):
        channel.basic_publish("", "orders", numbered(number, 20_000 if number % 10 == 0 else 200), PERSISTENT)
    disk.cut_power(node)
    assert drain(node, "orders") == list(range(300))


def test_a_power_cut_during_dead_lettering_leaves_each_message_in_exactly_one_queue(on_disk):
    disk, node = on_disk("1G")
    channel = confirming(node)
    channel.queue_declare("dead", durable=True)
    channel.queue_declare(
        "work", durable=True, arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    )
    for number in range(400):
        channel.basic_publish("", "work", numbered(number, 500), PERSISTENT)
    for _ in range(250):
        channel.basic_reject(channel.basic_get("work")[0].delivery_tag, requeue=False)
    disk.cut_power(node)
    assert sorted(drain(node, "work") + drain(node, "dead")) == list(range(400))


def publish_until_held(node, queue):
    """Returns how many were confirmed before the broker blocked or refused the publisher."""
    channel = confirming(node)
    channel.queue_declare(queue, durable=True)
    for number in range(4000):
        try:
            channel.basic_publish("", queue, numbered(number, 256 * 1024), PERSISTENT)
        except (pika.exceptions.ConnectionBlockedTimeout, pika.exceptions.NackError):
            return number
    pytest.fail("a gigabyte was confirmed on a smaller disk")


def test_a_fast_publisher_is_held_before_the_disk_fills_and_a_consumer_frees_it(on_disk):
    disk, node = on_disk("600M", "disk_free_limit.absolute = 50MB")
    confirmed = publish_until_held(node, "uploads")
    space = os.statvfs(disk.mount_point)
    assert space.f_bavail * space.f_frsize > 25_000_000
    assert confirmed > 800, "at least a third of the disk holds messages"
    assert drain(node, "uploads")[:confirmed] == list(range(confirmed))
    time.sleep(5)
    assert publish_until_held(node, "uploads") > 800


def test_a_disk_filled_by_another_program_costs_no_confirmed_message(on_disk):
    disk, node = on_disk("600M")
    channel = confirming(node)
    channel.queue_declare("before", durable=True)
    for number in range(100):
        channel.basic_publish("", "before", numbered(number, 50_000), PERSISTENT)
    channel.queue_declare("during", durable=True)
    filler = disk.mount_point / "filler"
    subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=1M"], capture_output=True)
    confirmed = publish_until_held(node, "during")
    node.ctl("status")
    filler.unlink()
    disk.cut_power(node)
    assert drain(node, "before") == list(range(100))
    assert drain(node, "during")[:confirmed] == list(range(confirmed))


def test_on_a_full_disk_the_broker_starts_is_drained_and_recovers_by_itself(on_disk):
    disk, node = on_disk("400M")
    channel = confirming(node)
    channel.queue_declare("backlog", durable=True)
    for number in range(600):
        channel.basic_publish("", "backlog", numbered(number, 256 * 1024), PERSISTENT)
    node.kill()
    subprocess.run(["dd", "if=/dev/zero", f"of={disk.mount_point / 'filler'}", "bs=1M"], capture_output=True)
    for _ in range(3):
        node.resume()
        node.kill()
    node.resume()
    assert publish_until_held(node, "backlog") == 0
    assert drain(node, "backlog")[:600] == list(range(600))
    wait_for(lambda: json.loads(node.ctl("status", "--formatter", "json").stdout)["alarms"] == [], 20)
    assert publish_until_held(node, "backlog") > 50
