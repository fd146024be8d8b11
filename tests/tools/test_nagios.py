"""nagios-plugins-rabbitmq, all but check_rabbitmq_shovels."""

import subprocess

import pytest
import requests
from node import wait_for

OK, CRITICAL = 0, 2


def check(node, name, *options):
    if name in ("partition", "server", "watermark"):
        host = requests.get(f"{node.http}/api/overview", auth=("guest", "guest")).json()["node"].split("@")[1]
        options = ("--node", host, *options)
    command = [f"check_rabbitmq_{name}", "-H", "127.0.0.1", "--port", str(node.port + 1), "--noproxy", *options]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    "line", "aliveness connections objects overview partition server watermark".split() + ["queue --queue orders"]
)
def test_a_check_passes_on_a_healthy_broker(node, line):
    with node.connect() as connection:
        connection.channel().queue_declare("orders", durable=True)
        done = check(node, *line.split())
    assert (done.returncode, done.stderr) == (OK, ""), done.stdout


def test_checks_fail_on_a_backlog_and_on_an_alarm(node):
    node.ctl("declare", "queue", "orders")
    node.ctl("publish", "", "orders", "--lines", stdin="a\nb\nc\n")
    assert check(node, "queue", "--queue", "orders", "--critical", "2,-1,-1,-1").returncode == CRITICAL
    node.ctl("set_vm_memory_high_watermark", "0")
    wait_for(lambda: check(node, "watermark").returncode == CRITICAL)
