"""Which policy applies to a queue, what wins against an argument, and what the operator is told."""

import json
import re
import time

import pytest
from amqp_helpers import Client
from node import IS_RABBITMQ

UNDELIVERABLE = "leveret.undeliverable"


@pytest.fixture
def policy(node, name):
    """`policy(queue, definition)` sets a policy on that queue alone until the test ends, and returns ctl's warnings."""
    made = set()

    def put(queue, definition, priority=0, stem="p", apply_to="queues"):
        made.add(name(stem))
        options = "--priority", priority, "--apply-to", apply_to
        done = node.ctl("set_policy", *options, name(stem), f"^{re.escape(queue)}$", json.dumps(definition))
        time.sleep(0.3 if IS_RABBITMQ else 0)
        return done.stderr

    yield put
    for one in made:
        node.ctl("clear_policy", one)


@pytest.mark.parametrize(
    "key, value", [("queue-mode", "lazy"), pytest.param("ha-mode", "all", marks=pytest.mark.beyond)]
)
def test_a_policy_for_classic_queues_does_not_shadow_that_of_a_quorum_queue(mq, policy, key, value):
    queue, dead = mq.queue(queue_type="quorum"), mq.queue("dead")
    policy(queue, {"dead-letter-exchange": "", "dead-letter-routing-key": dead}, stem="dead-letters")
    policy(queue, {key: value}, priority=1, stem="classic")
    mq.publish(queue, "a")
    mq.channel.basic_reject(mq.next(queue).tag, requeue=False)
    assert mq.bodies(dead, 1) == ["a"]


@pytest.mark.parametrize("foreign", [{"dead-letter-strategy": "at-least-once"}, {"max-age": "1D"}], ids=str)
def test_a_policy_for_another_type_drops_nothing_from_a_classic_queue(mq, policy, foreign):
    queue = mq.queue()
    policy(queue, {**foreign, "max-length": 1})
    mq.publish(queue, "a", "b")
    assert mq.bodies(queue) == ["a", "b"]


def test_a_delivery_limit_policy_does_not_delete_from_a_classic_queue(mq, policy):
    queue = mq.queue()
    policy(queue, {"delivery-limit": 2})
    mq.publish(queue, "a")
    for _ in range(5):
        mq.channel.basic_nack(mq.next(queue).tag)
    assert mq.bodies(queue, 1) == ["a"]


@pytest.mark.beyond
def test_a_delivery_limit_policy_reaches_a_classic_queue_that_dead_letters(mq, policy):
    queue, dead = mq.with_dead_letters()
    policy(queue, {"delivery-limit": 1})
    mq.publish(queue, "a")
    for _ in range(2):
        mq.channel.basic_nack(mq.next(queue).tag)
    assert mq.bodies(dead, 1) == ["a"]


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_overflow_set_by_both_argument_and_policy(mq, policy, kind):
    queue = mq.queue(queue_type=kind, max_length=1, overflow="drop-head")
    policy(queue, {"overflow": "reject-publish"})
    outcomes = [mq.offer(queue, body) for body in "abcd"]
    assert ("nack" in outcomes, mq.bodies(queue)[0]) == ((True, "a") if kind == "quorum" else (False, "d"))


@pytest.mark.beyond
def test_a_consumer_timeout_reaches_a_delivery_that_is_already_held(node, mq, policy):
    queue = mq.queue()
    mq.publish(queue, "a")
    holder = Client(node).consume(queue, prefetch=1)
    holder.take(1)
    policy(queue, {"consumer-timeout": 300})
    mq.await_ready(queue, 1)


@pytest.mark.beyond
def test_only_a_policy_that_names_the_undeliverable_queue_exactly_applies_to_it(own_node):
    node = own_node()
    mq = Client(node)
    mq.publish(mq.queue(UNDELIVERABLE), *"abc")
    node.ctl("set_policy", "--priority", 1, "wide", "^leveret", '{"max-length": 1}')
    assert mq.ready(UNDELIVERABLE) == 3
    node.ctl("set_policy", "exact", r"^leveret\.undeliverable$", '{"max-length": 2}')
    assert mq.bodies(UNDELIVERABLE, 2) == ["b", "c"]


@pytest.mark.beyond
def test_set_policy_says_when_an_argument_wins(mq, policy):
    queue = mq.queue(max_length=5)
    assert policy(queue, {"max-length": 3}) == ""
    assert f"no effect on queue '{queue}' in vhost '/': the argument x-max-length wins" in policy(
        queue, {"max-length": 9}
    )


@pytest.mark.beyond
def test_a_policy_that_is_passed_over_is_named(own_node):
    node = own_node()
    Client(node).queue("old", queue_type="quorum")
    assert "policy 'ha' is passed over for queue 'old'" in node.ctl("set_policy", "ha", "", '{"ha-mode": "all"}').stderr
    assert "policy 'ha' matches it but is passed over: ha-mode" in node.ctl("check_topology", code=1).stdout

    queue = {"vhost": "/", "name": "new", "durable": True, "arguments": {"x-queue-type": "quorum"}}
    streams = {"vhost": "/", "name": "retention", "pattern": "^log", "definition": {"max-age": "1D"}}
    document = json.dumps({"queues": [queue], "policies": [streams]})
    warnings = node.ctl("import_definitions", "--dry-run", stdin=document).stderr
    assert "policy 'ha' is passed over for queue 'new'" in warnings
    assert "policy 'retention' in vhost '/' is passed over for every queue" in warnings
