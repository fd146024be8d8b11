"""Asks the HTTP listener what the console and Prometheus ask it."""

import base64
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from .brokers import Node
from .process import Failure

GUEST = {"Authorization": "Basic " + base64.b64encode(b"guest:guest").decode()}
# Seconds between requests: the console's own refresh, on its costliest page, and a scrape.
WATCHERS = {"/queues": 2, "/metrics": 5}


def get(node: Node, path: str) -> None:
    with closing(HTTPConnection("127.0.0.1", node.port + 1, timeout=30)) as connection:
        connection.request("GET", path, headers=GUEST)
        response = connection.getresponse()
        response.read()
    if response.status != 200:
        raise Failure(f"GET {path} answered {response.status}")


@contextmanager
def watched(node: Node) -> Iterator[None]:
    """An open console and a Prometheus, beside the `with` block."""
    done = threading.Event()

    def poll(path: str) -> None:
        while not done.is_set():
            get(node, path)
            done.wait(WATCHERS[path])

    with ThreadPoolExecutor(len(WATCHERS)) as pool:
        polls = pool.map(poll, WATCHERS)
        try:
            yield
        finally:
            done.set()
        list(polls)
