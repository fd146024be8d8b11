import pytest
from node import Node


@pytest.fixture
def node():
    started = Node()
    yield started
    started.close()
