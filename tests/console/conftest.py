import pytest
from node import Node


@pytest.fixture
def prefix():
    """The path that the console is served under."""
    return ""


@pytest.fixture
def node(prefix):
    started = Node(*([f"management.path_prefix = {prefix}"] if prefix else []))
    yield started
    started.close()
