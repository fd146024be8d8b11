"""The memory watermark and the disk limit: how they are set, and what clients live through while one is crossed."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pika
import pytest
from node import Node, wait_for

SAMPLES = Path(__file__).resolve().parent / "samples"
FOUR_GB = "total_memory_available_override_value = 4GB"
WATERMARK, DISK_LIMIT = "set_vm_memory_high_watermark", "set_disk_free_limit"
RAISE = {"memory": (WATERMARK, "0"), "disk": (DISK_LIMIT, "9000000GB")}
CLEAR = {"memory": (WATERMARK, "0.4"), "disk": (DISK_LIMIT, "50MB")}


def status(node):
    return json.loads(node.ctl("status", "--formatter", "json").stdout)


def limits(node):
    now = status(node)
    return now["vm_memory_high_watermark_limit"], now["disk_free_limit"]


def alarms(node):
    return sorted(alarm["resource"] for alarm in status(node)["alarms"] if alarm["type"] == "resource_limit")


def depth(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


def sample(file):
    """The sample's lines, less the ports: the harness chooses those."""
    return [
        line
        for line in (SAMPLES / file).read_text().splitlines()
        if not line.startswith(("listeners.", "management.tcp."))
    ]


class Watched:
    """A connection that records the reasons of connection.blocked, and None for connection.unblocked."""

    def __init__(self, node, **options):
        self.connection, self.events = node.connect(**options), []
        self.connection.add_on_connection_blocked_callback(lambda _, frame: self.events.append(frame.method.reason))
        self.connection.add_on_connection_unblocked_callback(lambda *_: self.events.append(None))
        self.channel = self.connection.channel()

    def until(self, condition):
        wait_for(lambda: self.connection.sleep(0.05) or condition(self.events), 15)


@pytest.fixture(scope="module")
def node():
    """Not the shared broker, which an alarm would stall. It believes that the machine has 4 GB."""
    started = Node(FOUR_GB)
    yield started
    started.close()


@pytest.fixture
def alarm(node):
    """`alarm("memory")` or `alarm("disk")` raises one, for no longer than the test."""
    raised = []

    def start(resource):
        raised.append(resource)
        node.ctl(*RAISE[resource])
        wait_for(lambda: resource in alarms(node), 15)

    yield start
    for resource in raised:
        node.ctl(*CLEAR[resource])


# Settings


def test_watermark_as_a_fraction_of_memory(node):
    for text, limit in {"1": 4_000_000_000, "0.25": 1_000_000_000}.items():
        node.ctl(WATERMARK, text)
        now = status(node)
        assert (now["vm_memory_high_watermark_setting"], now["vm_memory_high_watermark_limit"]) == (
            {"relative": float(text)},
            limit,
        )


@pytest.mark.parametrize(
    "sizes",
    [
        pytest.param(
            {"900000001": 900_000_001, "900000kB": 900 * 10**6, "800MB": 800 * 10**6, "2GB": 2 * 10**9}, id="decimal"
        ),
        pytest.param({"900MiB": 900 << 20, "2GiB": 2 << 30, "800M": 800 << 20, "900000k": 900_000 << 10}, id="binary"),
    ],
)
def test_absolute_watermark_units(node, sizes):
    for text, size in sizes.items():
        node.ctl(WATERMARK, "absolute", text)
        now = status(node)
        assert (now["vm_memory_high_watermark_setting"], now["vm_memory_high_watermark_limit"]) == (
            {"absolute": size},
            size,
        )


def test_disk_limit_absolute_and_relative_to_memory(node):
    for text, size in {"1G": 1 << 30, "mem_relative 0.1": 400_000_000, "123456": 123_456, "50MB": 50_000_000}.items():
        node.ctl(DISK_LIMIT, *text.split())
        assert status(node)["disk_free_limit"] == size


def test_bad_values_change_nothing(node):
    before = limits(node)
    for text, code in {"1.5": 65, "-0.1": 65, "half": 65, "absolute 9XB": 65, "absolute": 64, "": 64}.items():
        assert node.ctl(WATERMARK, *text.split(), code=code).stderr
    for text, code in {"lots": 65, "mem_relative -1": 65, "": 64}.items():
        assert node.ctl(DISK_LIMIT, *text.split(), code=code).stderr
    assert limits(node) == before


@pytest.mark.beyond
def test_defaults_are_those_of_3_13(own_node):
    assert limits(own_node(FOUR_GB)) == (1_600_000_000, 50_000_000)


def test_a_restart_forgets_runtime_settings_and_reads_the_file_again(own_node):
    node = own_node(FOUR_GB, *sample("rabbitmq-vm.conf"))
    assert limits(node) == (2_200_000_000, 10**9)
    node.ctl(*RAISE["memory"])
    node.ctl(*RAISE["disk"])
    with open(node.dir / "rabbitmq.conf", "a") as conf:
        conf.write("vm_memory_high_watermark.absolute=2GB\n")
    node.restart()
    assert (limits(node), alarms(node)) == ((2 * 10**9, 10**9), []), "absolute wins when both forms are set"
    with node.connect():
        assert node.ctl("-s", "list_connections", "timeout", "channel_max").stdout.split() == ["30", "512"]


def test_the_container_sample(own_node):
    node = own_node(*sample("rabbitmq-container.conf"))
    assert limits(node) == (1200 << 20, 500_000_000)
    node.connect("orders", "orders-app", "plum#tree 88").channel().queue_declare("q", durable=True)
    assert node.ctl("-s", "list_queues", "-p", "orders", "type").stdout.split() == ["quorum"]
    assert node.ctl("-s", "list_users").stdout.split() == ["orders-app", "[administrator]"]


# Clients under an alarm


@pytest.mark.parametrize("resource", ["memory", "disk"])
def test_only_connections_that_publish_are_told(node, alarm, name, resource):
    publisher, bystander = Watched(node), Watched(node)
    publisher.channel.queue_declare(name("q"), durable=True)
    alarm(resource)
    publisher.channel.basic_publish("", name("q"), b"held")
    publisher.until(len)
    assert publisher.events == [f"low on {resource}"]
    node.ctl(*CLEAR[resource])
    publisher.until(lambda events: events[-1] is None)
    assert wait_for(lambda: bystander.channel.basic_get(name("q"), auto_ack=True)[2]) == b"held"
    bystander.connection.sleep(0.1)
    assert (publisher.events[1:], bystander.events) == ([None], [])


def test_new_connections_work_and_are_listed_as_blocking_until_they_publish(node, alarm, name):
    alarm("memory")
    publisher, idle = Watched(node, heartbeat=701), Watched(node, heartbeat=702)
    idle.channel.queue_declare(name("q"), durable=True)
    publisher.channel.basic_publish("", name("q"), b"held")
    publisher.until(len)
    states = dict(
        line.split("\t") for line in node.ctl("-s", "list_connections", "timeout", "state").stdout.splitlines()
    )
    assert (states["701"], states["702"]) == ("blocked", "blocking")
    node.ctl("ping")


def test_publishers_stay_blocked_until_the_last_alarm_clears(node, alarm, name):
    alarm("memory")
    alarm("disk")
    publisher = Watched(node)
    publisher.channel.basic_publish("", name("nowhere"), b"")
    publisher.until(len)
    node.ctl(*CLEAR["memory"])
    wait_for(lambda: alarms(node) == ["disk"], 15)
    publisher.connection.sleep(0.5)
    assert None not in publisher.events
    node.ctl(*CLEAR["disk"])
    publisher.until(lambda events: events[-1] is None)


def test_a_flood_is_held_in_the_socket_and_loses_nothing_while_consumers_drain(node, channel, alarm, name):
    def flood():
        with node.connect(blocked_connection_timeout=60) as connection:
            out = connection.channel()
            for n in range(1000):
                out.basic_publish("", name("flood"), b"%04d" % n * 16384)

    def take(queue, count):
        for method, _, body in channel.consume(queue, inactivity_timeout=15):
            channel.basic_ack(method.delivery_tag)
            yield int(body[:4])
            if not (count := count - 1):
                break
        channel.cancel()

    for queue in ("backlog", "flood"):
        channel.queue_declare(name(queue), durable=True)
    channel.basic_qos(prefetch_count=10)
    with node.connect() as connection:
        filler = connection.channel()
        for n in range(100):
            filler.basic_publish("", name("backlog"), b"%04d" % n)
    wait_for(lambda: depth(channel, name("backlog")) == 100)
    alarm("memory")
    with ThreadPoolExecutor() as pool:
        flooding = pool.submit(flood)
        assert list(take(name("backlog"), 100)) == list(range(100))
        time.sleep(2)
        assert not flooding.done() and depth(channel, name("flood")) <= 1
        node.ctl(*CLEAR["memory"])
        assert list(take(name("flood"), 1000)) == list(range(1000))
        flooding.result()


def test_a_confirm_waits_for_the_alarm_and_is_not_a_nack(node, alarm, name):
    publisher = node.connect(blocked_connection_timeout=60).channel()
    publisher.confirm_delivery()
    publisher.queue_declare(name("q"), durable=True)
    alarm("disk")
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(
            lambda: [
                publisher.basic_publish("", name("q"), b"x", pika.BasicProperties(delivery_mode=2)) for _ in range(2)
            ]
        )
        time.sleep(2)
        assert not sending.done()
        node.ctl(*CLEAR["disk"])
        sending.result(15)
    assert depth(publisher, name("q")) == 2


def test_heartbeats_kill_neither_side_of_a_blocked_connection(node, alarm, name):
    """The broker cannot read this client's heartbeats, and must keep sending its own: pika gives up after 14 s of silence."""
    alarm("memory")
    publisher = Watched(node, heartbeat=2)
    publisher.channel.queue_declare(name("q"), durable=True)
    publisher.channel.basic_publish("", name("q"), b"held")
    publisher.connection.sleep(15)
    with subprocess.Popen(node.ctl_command("-q", *CLEAR["memory"])):
        publisher.until(lambda events: events == ["low on memory", None])
        wait_for(lambda: depth(publisher.channel, name("q")) == 1)


def test_a_backlog_larger_than_the_watermark_goes_to_disk(own_node):
    """Transient messages too, with no consumer: paging has to keep the publisher moving."""
    node = own_node("vm_memory_high_watermark.absolute = 300MB", "vm_memory_high_watermark_paging_ratio = 0.5")
    channel = node.connect(blocked_connection_timeout=30).channel()
    channel.confirm_delivery()
    channel.queue_declare("q", durable=True)
    for n in range(1600):
        channel.basic_publish("", "q", b"%04d" % n * 65536)
    assert status(node)["memory"]["total"]["rss"] < 300_000_000
    assert all(channel.basic_get("q", auto_ack=True)[2] == b"%04d" % n * 65536 for n in range(1600))
