import os
import tempfile
import uuid

import pytest
from amqp_helpers import Client, Wire
from node import IS_RABBITMQ, Node
from small_disk import Disk, Unsupported, run
from strain import build_shim


def pytest_configure(config):
    config.addinivalue_line("markers", "beyond: what this project promises and RabbitMQ does not do")
    config.addinivalue_line("filterwarnings", "ignore:BlockingConnection is deprecated")


def pytest_runtest_setup(item):
    if IS_RABBITMQ and item.get_closest_marker("beyond") and not os.environ.get("BEYOND"):
        pytest.skip("RabbitMQ does not do this; BEYOND=1 shows how it fails")


@pytest.fixture(scope="session")
def node():
    """The broker that tests share. A test that restarts it or changes node-wide settings takes `own_node`."""
    shared = Node()
    yield shared
    shared.close()


@pytest.fixture
def own_node():
    """`own_node(*conf_lines)` starts a broker for this test alone."""
    started = []

    def start(*conf):
        started.append(Node(*conf))
        return started[-1]

    yield start
    for one in started:
        one.close()


@pytest.fixture
def on_disk(tmp_path, monkeypatch):
    """`on_disk(size, *conf_lines, **kind)` starts a broker on a disk of its own. `kind` goes to `Disk`."""
    if os.geteuid() != 0:
        pytest.skip("mounting needs root")
    made = []

    def start(size, *conf, **kind):
        try:
            disk = Disk(tmp_path, size, **kind)
        except Unsupported as cause:
            pytest.skip(str(cause))
        made.append(disk.unmount)
        monkeypatch.setenv("TMPDIR", str(disk.mount_point))
        monkeypatch.setattr(tempfile, "tempdir", str(disk.mount_point))
        node = Node(*conf)
        made.append(node.close)
        run("sync", "-f", disk.mount_point)
        return disk, node

    yield start
    for undo in reversed(made):
        undo()


@pytest.fixture
def shim(tmp_path, monkeypatch):
    for key, value in build_shim(tmp_path).items():
        monkeypatch.setenv(key, value)
    return tmp_path


@pytest.fixture
def connection(node):
    opened = node.connect()
    yield opened
    if opened.is_open:
        opened.close()


@pytest.fixture
def channel(connection):
    return connection.channel()


@pytest.fixture
def name():
    """`name("q")` is the same string all through one test, and no other test's."""
    suffix = uuid.uuid4().hex[:8]
    return lambda stem: f"{stem}.{suffix}"


def _client(node, name):
    client = Client(node, name)
    yield client
    client.close()
    if client.queues:
        with node.connect() as connection:
            channel = connection.channel()
            for queue in client.queues:
                channel.queue_delete(queue)


@pytest.fixture
def mq(node, name):
    yield from _client(node, name)


@pytest.fixture
def other(node, name):
    """A second connection."""
    yield from _client(node, name)


@pytest.fixture
def wire(node):
    """A connected socket on which nothing has been sent."""
    opened = Wire(node)
    yield opened
    opened.close()
