"""Exchanges and bindings: which queues a published message reaches."""

import pytest
from amqp_helpers import Client, publish
from node import wait_for
from pika import spec


def test_default_exchange_routes_by_queue_name(mq):
    first, second = mq.queue("first"), mq.queue("second")
    mq.publish(first, "a")
    assert [(m.body, m.exchange, m.key) for m in mq.drain(first)] == [("a", "", first)]
    assert mq.bodies(second) == []


def test_default_exchange_cannot_be_changed(mq):
    queue, exchange = mq.queue(), mq.exchange()
    for change in (
        lambda: mq.channel.exchange_declare("", "direct", durable=True),
        lambda: mq.channel.exchange_delete(""),
        lambda: mq.channel.queue_bind(queue, "", "key"),
        lambda: mq.channel.queue_unbind(queue, "", queue),
        lambda: mq.channel.exchange_bind(destination=exchange, source=""),
        lambda: mq.channel.exchange_bind(destination="", source=exchange),
    ):
        with mq.refused(403):
            change()


def test_direct_matches_the_whole_key_literally(mq):
    exchange = mq.exchange("direct")
    red, also_red, empty, star = (mq.bound(exchange, key, f"q{n}") for n, key in enumerate(["red", "red", "", "*"]))
    for key in ["red", "Red", "red.x", "re", "", "*"]:
        mq.publish(key, key, exchange=exchange)
    assert [mq.bodies(queue) for queue in (red, also_red, empty, star)] == [["red"], ["red"], [""], ["*"]]


def test_fanout_ignores_keys_and_gives_each_queue_its_own_copy(mq):
    exchange = mq.exchange("fanout")
    first, second = mq.bound(exchange, "one", "first"), mq.bound(exchange, "two", "second")
    mq.publish("three", "a", exchange=exchange)
    for queue in (first, second):
        assert [(m.body, m.exchange, m.key) for m in mq.drain(queue)] == [("a", exchange, "three")]


KEYS = ["", "a", "b", "ab", "a.", ".", "a.b", "a.c", "b.a", "a..c", "a.b.c", "a.b.b.c"]
TOPICS = {
    "everything": {"#": KEYS, "#.#": KEYS, "*.#": KEYS[1:]},
    "literal": {"": [""], "a": ["a"], "a.b": ["a.b"], "a*": [], "a#": []},
    "star": {"*": ["a", "b", "ab"], "*.*": ["a.", ".", "a.b", "a.c", "b.a"], "a.*.c": ["a..c", "a.b.c"]},
    "hash": {
        "a.#": ["a", "a.", "a.b", "a.c", "a..c", "a.b.c", "a.b.b.c"],
        "#.a": ["a", "b.a"],
        "a.#.c": ["a.c", "a..c", "a.b.c", "a.b.b.c"],
        "#.b.#": ["b", "a.b", "b.a", "a.b.c", "a.b.b.c"],
        "#.b.*": ["b.a", "a.b.c", "a.b.b.c"],
    },
}


@pytest.mark.parametrize("expected", TOPICS.values(), ids=TOPICS)
def test_topic_patterns(mq, expected):
    exchange = mq.exchange("topic")
    queues = {pattern: mq.bound(exchange, pattern, f"q{n}") for n, pattern in enumerate(expected)}
    for key in KEYS:
        mq.publish(key, key, exchange=exchange)
    assert {pattern: mq.bodies(queue) for pattern, queue in queues.items()} == expected


def test_overlapping_topic_bindings_give_one_copy_and_unbind_separately(mq):
    exchange = mq.exchange("topic")
    queue = mq.bound(exchange, "a.*")
    mq.channel.queue_bind(queue, exchange, "a.*.c")
    mq.channel.queue_bind(queue, exchange, "#.c")
    mq.publish("a.b.c", "once", exchange=exchange)
    mq.channel.queue_unbind(queue, exchange, "a.*")
    mq.channel.queue_unbind(queue, exchange, "#.c")
    for key in ["a.b", "z.c", "a.b.c"]:
        mq.publish(key, key, exchange=exchange)
    assert mq.bodies(queue) == ["once", "a.b.c"]


HEADERS = {
    "none": None,
    "a": {"a": 1},
    "ab": {"a": 1, "b": "two"},
    "abx": {"a": 1, "b": "two", "x-c": 3},
    "x": {"x-c": 3},
    "wrong": {"a": "1", "b": "TWO"},
}


@pytest.mark.parametrize(
    "match, expected",
    [
        (None, ["ab", "abx"]),
        ("all", ["ab", "abx"]),
        ("any", ["a", "ab", "abx"]),
        ("all-with-x", ["abx"]),
        ("any-with-x", ["a", "ab", "abx", "x"]),
    ],
)
def test_headers_matching(mq, match, expected):
    exchange = mq.exchange("headers")
    mode = {"x-match": match} if match else {}
    queue = mq.bound(exchange, "ignored", match=HEADERS["abx"] | mode)
    no_conditions = mq.bound(exchange, stem="open", match=mode)
    for label, headers in HEADERS.items():
        mq.publish("key", label, exchange=exchange, headers=headers)
    assert mq.bodies(queue) == expected
    assert mq.bodies(no_conditions) == ([] if match in ("any", "any-with-x") else list(HEADERS))


def test_headers_binding_with_unknown_x_match_is_refused(mq):
    exchange = mq.exchange("headers")
    with mq.refused(406):
        mq.bound(exchange, match={"x-match": "most"})


def test_standard_exchanges_exist_and_their_prefix_is_reserved(mq, name):
    kinds = {"direct": "direct", "fanout": "fanout", "topic": "topic", "headers": "headers", "match": "headers"}
    for suffix, kind in kinds.items():
        mq.channel.exchange_declare(f"amq.{suffix}", kind, durable=True)
        queue = mq.bound(f"amq.{suffix}", name("key"), suffix)
        mq.publish(name("key"), suffix, exchange=f"amq.{suffix}")
        assert mq.bodies(queue) == [suffix]
    with mq.refused(403):
        mq.exchange(stem="amq.mine")
    with mq.refused(403):
        mq.channel.exchange_delete("amq.direct")


def test_exchange_redeclaration_must_be_equivalent(mq):
    exchange = mq.exchange("direct")
    queue = mq.bound(exchange, "key")
    for change in (
        {"kind": "topic"},
        {"durable": True},
        {"auto_delete": True},
        {"internal": True},
        {"arguments": {"alternate-exchange": "spare"}},
    ):
        with mq.refused(406):
            mq.exchange(**change)
    mq.exchange("direct", arguments={"note": "unknown arguments are not compared"})
    mq.exchange("topic", passive=True, durable=True)
    mq.publish("key", "a", exchange=exchange)
    assert mq.bodies(queue) == ["a"]


def test_unknown_exchange_type_is_refused(mq, name):
    with mq.refused(406):
        mq.exchange("no-such-type")
    assert not mq.exists(exchange=name("x"))


def test_using_what_does_not_exist_is_404_but_removing_it_succeeds(mq, name):
    queue, exchange, missing = mq.queue(), mq.exchange(), name("missing")
    for use in (
        lambda: mq.publish("key", "a", exchange=missing),
        lambda: mq.channel.exchange_declare(missing, passive=True),
        lambda: mq.channel.queue_bind(queue, missing),
        lambda: mq.channel.queue_bind(missing, exchange),
        lambda: mq.channel.exchange_bind(exchange, missing),
        lambda: mq.channel.exchange_bind(missing, exchange),
    ):
        with mq.refused(404):
            use()
    mq.channel.exchange_delete(missing)
    mq.channel.queue_unbind(queue, exchange, "never bound")
    mq.channel.queue_unbind(missing, missing, "key")
    mq.channel.exchange_unbind(exchange, missing)


def test_binding_twice_makes_one_binding(mq):
    exchange = mq.exchange()
    queue = mq.bound(exchange, "key", match={"a": 1, "b": 2})
    mq.channel.queue_bind(queue, exchange, "key", {"b": 2, "a": 1})
    mq.publish("key", "a", exchange=exchange)
    mq.channel.queue_unbind(queue, exchange, "key", {"b": 2, "a": 1})
    assert mq.offer("key", exchange=exchange) == "return"
    assert mq.bodies(queue) == ["a"]


def test_bindings_that_differ_only_in_arguments_are_distinct(mq):
    exchange = mq.exchange("topic")
    queue = mq.bound(exchange, "key", match={"n": 1})
    mq.channel.queue_bind(queue, exchange, "key", {"n": 2})
    outcomes = []
    for arguments in (None, {"n": 1}, {"n": 2}):
        mq.channel.queue_unbind(queue, exchange, "key", arguments)
        outcomes.append(mq.offer("key", exchange=exchange))
    assert outcomes == ["ack", "ack", "return"]


@pytest.mark.parametrize("deleted", ["queue", "exchange"])
def test_bindings_do_not_outlive_either_end(mq, deleted):
    exchange = mq.exchange("fanout")
    queue = mq.bound(exchange)
    with mq.refused(406):
        mq.channel.exchange_delete(exchange, if_unused=True)
    mq.channel.queue_delete(queue) if deleted == "queue" else mq.channel.exchange_delete(exchange)
    mq.exchange("fanout")
    mq.queue()
    assert mq.offer("", exchange=exchange) == "return"


def test_exchange_to_exchange_applies_each_hop_and_reports_the_first_exchange(mq):
    front, back = mq.exchange("topic", "front"), mq.exchange("direct", "back")
    mq.channel.exchange_bind(back, front, "eu.*")
    queue = mq.bound(back, "eu.paid")
    mq.channel.queue_bind(queue, back, "us.paid")
    assert [mq.offer(key, key, front) for key in ("eu.paid", "eu.sent", "us.paid")] == ["ack", "return", "return"]
    assert [(m.exchange, m.key) for m in mq.drain(queue)] == [(front, "eu.paid")]
    mq.channel.exchange_unbind(back, front, "eu.*")
    assert mq.offer("eu.paid", exchange=front) == "return"


@pytest.mark.parametrize("edges", ["aa ab", "ab bc ca", "ab ac bd cd"], ids=["self", "ring", "diamond"])
def test_exchange_graphs_deliver_one_copy(mq, edges):
    exchanges = {letter: mq.exchange("fanout", letter) for letter in set(edges) - {" "}}
    for source, destination in edges.split():
        mq.channel.exchange_bind(exchanges[destination], exchanges[source])
    own = [mq.bound(exchange, stem=f"q{letter}") for letter, exchange in exchanges.items()]
    common = [mq.bound(exchange, stem="common") for exchange in exchanges.values()][0]
    mq.publish("", "m", exchange=exchanges["a"])
    assert [mq.bodies(queue) for queue in (*own, common)] == [["m"]] * (len(own) + 1)


def test_alternate_exchanges_take_only_what_was_not_routed(mq):
    last = mq.exchange("direct", "last")
    middle = mq.exchange("direct", "middle", arguments={"alternate-exchange": last})
    first = mq.exchange("direct", "first", arguments={"alternate-exchange": middle})
    queues = [mq.bound(first, "a", "qa"), mq.bound(middle, "b", "qb"), mq.bound(last, "c", "qc")]
    mq.channel.queue_bind(queues[2], last, "a")
    assert [mq.offer(key, key, first) for key in "abcd"] == ["ack", "ack", "ack", "return"]
    assert [[(m.exchange, m.key) for m in mq.drain(queue)] for queue in queues] == [[(first, key)] for key in "abc"]


def test_alternate_exchange_may_be_missing_or_circular(mq, name):
    first = mq.exchange("direct", "first", arguments={"alternate-exchange": name("second")})
    assert mq.offer("key", exchange=first) == "return"
    second = mq.exchange("direct", "second", arguments={"alternate-exchange": first})
    assert mq.offer("key", exchange=first) == "return"
    mq.bound(second, "key")
    assert mq.offer("key", exchange=first) == "ack"


@pytest.mark.parametrize("kind", ["default", "direct", "topic"])
def test_cc_and_bcc_add_routing_keys_and_bcc_is_removed(mq, name, kind):
    exchange = "" if kind == "default" else mq.exchange(kind)
    stems = ["to", "cc", "bcc", "nobody"]
    to, cc, bcc, nobody = (mq.bound(exchange, name(stem), stem) if exchange else mq.queue(stem) for stem in stems)
    mq.publish(to, "m", exchange=exchange, headers={"CC": [cc, to], "BCC": [bcc, cc]})
    for queue in (to, cc, bcc):
        assert [(m.key, m.headers) for m in mq.drain(queue)] == [(to, {"CC": [cc, to]})]
    assert mq.bodies(nobody) == []


def test_cc_must_be_an_array(mq):
    queue = mq.queue()
    with mq.refused(406):
        mq.publish(queue, "m", headers={"CC": queue})


def test_internal_exchange_takes_messages_only_from_other_exchanges(mq):
    inner, outer = mq.exchange("fanout", "inner", internal=True), mq.exchange("fanout", "outer")
    mq.channel.exchange_bind(inner, outer)
    queue = mq.bound(inner)
    with mq.refused(403):
        mq.publish("", "direct", exchange=inner)
    mq.publish("", "relayed", exchange=outer)
    assert mq.bodies(queue) == ["relayed"]


@pytest.mark.parametrize("last_step", ["unbind", "delete queue"])
def test_auto_delete_exchange_goes_with_its_last_binding(mq, last_step):
    exchange = mq.exchange(auto_delete=True)
    queue = mq.bound(exchange, "one")
    mq.channel.queue_bind(queue, exchange, "two")
    mq.channel.queue_unbind(queue, exchange, "one")
    assert mq.offer("two", exchange=exchange) == "ack"
    mq.channel.queue_unbind(queue, exchange, "two") if last_step == "unbind" else mq.channel.queue_delete(queue)
    wait_for(lambda: not mq.exists(exchange=exchange))


def test_unroutable_message_is_returned_only_if_mandatory_and_before_its_confirm(mq, wire):
    exchange = mq.exchange()
    wire.open().call(spec.Confirm.Select())
    wire.send(*publish(1, "nowhere", b"dropped", exchange))
    assert wire.expect(spec.Basic.Ack).delivery_tag == 1
    wire.send(*publish(1, "nowhere", b"returned", exchange, mandatory=True, message_id="id"))
    back = wire.expect(spec.Basic.Return)
    assert (back.reply_code, back.reply_text, back.exchange, back.routing_key) == (312, "NO_ROUTE", exchange, "nowhere")
    assert wire.content() == (b"\x00\x80\x02id", [b"returned"])
    assert wire.expect(spec.Basic.Ack).delivery_tag == 2


def test_a_local_random_exchange_gives_each_message_to_one_queue(mq):
    exchange = mq.exchange("x-local-random")
    assert mq.offer("any", exchange=exchange) == "return"
    queues = [mq.bound(exchange, stem=stem) for stem in "ab"]
    mq.publish("any", *map(str, range(60)), exchange=exchange)
    shares = [mq.bodies(queue) for queue in queues]
    assert all(shares) and sorted(map(int, shares[0] + shares[1])) == list(range(60))
    with mq.refused(406):
        mq.channel.queue_bind(queues[0], exchange, "key")


def test_a_transient_exchange_keeps_its_bindings_to_durable_queues_across_a_restart(own_node):
    node = own_node()
    mq = Client(node)
    mq.channel.exchange_bind(mq.exchange("fanout", "inner"), mq.exchange("fanout", "outer", auto_delete=True))
    mq.bound("inner", stem="kept")
    mq.bound(mq.exchange("fanout", "abandoned", auto_delete=True), stem="lost", durable=False)
    node.restart()
    mq = Client(node)
    assert (mq.offer("", "m", exchange="outer"), mq.bodies("kept", 1)) == ("ack", ["m"])
    assert not mq.exists(exchange="abandoned")
