"""What `ctl` does and rabbitmqctl cannot: declare, bind, publish, consume, completions."""

import json
import shutil
import subprocess

import pytest
from node import BIN_DIR, wait_for

pytestmark = pytest.mark.beyond


def depth(node, queue):
    rows = json.loads(node.ctl("list_queues", "name", "messages", "--formatter", "json").stdout)
    return {row["name"]: row["messages"] for row in rows}[queue]


def test_a_script_sets_up_dead_lettering_and_watches_a_message_expire(node, name):
    node.ctl("declare", "exchange", name("orders"), "--type", "topic")
    node.ctl("declare", "exchange", name("dlx"), "--type", "direct")
    node.ctl("declare", "queue", name("dead"))
    node.ctl(
        "declare",
        "queue",
        name("unpaid"),
        "--ttl",
        "300ms",
        "--dead-letter-exchange",
        name("dlx"),
        "--dead-letter-routing-key",
        "late",
    )
    node.ctl("bind", name("orders"), name("unpaid"), "order.#")
    node.ctl("bind", name("dlx"), name("dead"), "late")
    node.ctl("publish", name("orders"), "order.created", "订单 17")
    wait_for(lambda: depth(node, name("dead")) == 1)
    assert depth(node, name("unpaid")) == 0
    assert node.ctl("consume", name("dead"), "--count", "1").stdout == "订单 17\n"
    assert depth(node, name("dead")) == 0


def test_a_queue_declared_by_ctl_is_equivalent_to_the_same_one_declared_by_a_client(node, channel, name):
    node.ctl(
        "declare",
        "queue",
        name("q"),
        "--ttl",
        "5s",
        "--max-length",
        "5",
        "--arg",
        "x-queue-mode=lazy",
        "--arg",
        "x-max-priority=3",
    )
    arguments = {"x-message-ttl": 5000, "x-max-length": 5, "x-queue-mode": "lazy", "x-max-priority": 3}
    assert channel.queue_declare(name("q"), durable=True, arguments=arguments).method.queue == name("q")


def test_declaring_twice_is_fine_and_a_conflict_names_the_argument(node, name):
    for _ in range(2):
        node.ctl("declare", "queue", name("q"), "--ttl", "5s")
    refused = node.ctl("declare", "queue", name("q"), "--ttl", "6s", code=None)
    assert refused.returncode != 0 and "x-message-ttl" in refused.stderr


def test_publish_takes_lines_from_standard_input_and_purge_empties_the_queue(node, name):
    node.ctl("declare", "queue", name("q"))
    node.ctl("publish", "", name("q"), "--lines", stdin="".join(f"{n}\n" for n in range(5000)))
    assert node.ctl("consume", name("q"), "--count", "3").stdout == "0\n1\n2\n"
    assert depth(node, name("q")) == 4997
    node.ctl("purge", name("q"))
    assert depth(node, name("q")) == 0


def test_publishing_to_nowhere_fails(node, name):
    refused = node.ctl("publish", "amq.direct", name("nobody"), "x", code=None)
    assert refused.returncode != 0 and name("nobody") in refused.stderr


def test_consume_acknowledges_nothing_that_it_could_not_write(node, name):
    node.ctl("declare", "queue", name("q"))
    node.ctl("publish", "", name("q"), "kept")
    with open("/dev/full", "w") as full:
        assert (
            subprocess.run(node.ctl_command("consume", name("q"), "--count", "1"), stdout=full, timeout=20).returncode
            != 0
        )
    assert node.ctl("consume", name("q"), "--count", "1").stdout == "kept\n"


def test_the_disk_limit_takes_memory_limit_as_a_spelling_of_mem_relative(own_node):
    node = own_node()
    limits = []
    for spelling in (["mem_relative", "0.01"], ["1MB"], ["memory_limit", "0.01"]):
        node.ctl("set_disk_free_limit", *spelling)
        limits.append(json.loads(node.ctl("status", "--formatter", "json").stdout)["disk_free_limit"])
    assert limits[0] == limits[2] != limits[1]


@pytest.mark.skipif(not shutil.which("fish"), reason="needs fish")
def test_completion_offers_commands_and_the_names_of_live_queues(node, name):
    node.ctl("declare", "queue", name("invoices"))

    def offers(line):
        script = f"set PATH {BIN_DIR} $PATH; set -x CTL_NODE {node.dir}/control.sock; ctl completions fish | source; complete -C '{line}'"
        return subprocess.run(["fish", "-c", script], capture_output=True, text=True, timeout=20).stdout

    assert "set_vm_memory_high_watermark" in offers("ctl set_vm")
    assert name("invoices") in offers("ctl purge invoi")
