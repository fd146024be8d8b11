"""What channels, connections and exchanges count, in the HTTP API and on the Prometheus port."""

import re

import pytest
import requests
from amqp_helpers import Client
from node import Node, _free_ports, wait_for

DASHBOARD = """build_info identity_info channels channels_closed_total channels_opened_total connections
    connections_closed_total connections_opened_total disk_space_available_bytes disk_space_available_limit_bytes
    erlang_uptime_seconds global_consumers global_publishers message_size_bytes_bucket process_max_fds process_open_fds
    process_resident_memory_bytes queue_messages_ready queue_messages_unacked queues queues_created_total
    queues_declared_total queues_deleted_total resident_memory_limit_bytes""".split()
# What `work` does, by the name that a channel's message_stats give it and that of the global counter.
WORK = [
    ("publish", "received", 7),
    ("confirm", "confirmed", 7),
    ("drop_unroutable", "unroutable_dropped", 2),
    ("return_unroutable", "unroutable_returned", 1),
    ("get", "delivered_get_manual_ack", 1),
    ("get_no_ack", "delivered_get_auto_ack", 1),
    ("get_empty", "get_empty", 1),
    ("deliver", "delivered_consume_manual_ack", 3),
    ("deliver_no_ack", "delivered_consume_auto_ack", 4),
    ("deliver_get", "delivered", 9),
    ("redeliver", "redelivered", 1),
    ("ack", "acknowledged", 3),
]


def work(mq):
    """One of everything on one channel. Four messages go to two queues, and three to none."""
    first, second = (mq.bound("amq.direct", "k", stem) for stem in ("first", "second"))
    assert mq.get(first) is None
    mq.publish("k", "a", "b", "c", "x" * 500, exchange="amq.direct")
    mq.publish("typo", "lost", "lost", exchange="amq.direct")
    assert mq.offer("typo", "back", exchange="amq.direct") == "return"
    mq.next(first, auto_ack=True)
    mq.channel.basic_nack(mq.next(first).tag)
    mq.channel.basic_ack(mq.consume(first, channel=mq.channel).take(3)[-1].tag, multiple=True)
    mq.consume(second, channel=mq.channel, auto_ack=True).take(4)
    mq.sync()


def get(node, path):
    return requests.get(f"{node.http}/api/{path}", auth=("guest", "guest"), timeout=30).json()


def has(row, **expected):
    return {key: row.get("message_stats", {}).get(key) for key in expected} == expected


def test_a_channel_and_an_exchange_count_their_traffic(own_node):
    node = own_node()
    mq = Client(node)
    work(mq)
    counts = {name: count for name, _, count in WORK}
    wait_for(lambda: [has(row, **counts) for row in get(node, "channels")] == [True], 20)
    wait_for(lambda: has(get(node, "exchanges/%2F/amq.direct"), publish_in=7, publish_out=8), 20)


@pytest.mark.beyond
def test_a_connection_keeps_the_counts_of_its_closed_channels_and_all_have_rates(own_node):
    node = own_node()
    mq = Client(node)
    work(mq)
    mq.channel.close()
    assert has(get(node, "connections")[0], **{name: count for name, _, count in WORK})
    assert has(get(node, "exchanges/%2F/amq.direct"), drop_unroutable=2, return_unroutable=1)

    channel = mq.connection.channel()

    def rates():
        """With no confirms and no queue, nothing is committed: the counts must still be published."""
        channel.basic_publish("amq.topic", "nowhere", "lost")
        rows = [*get(node, "channels"), *get(node, "connections"), get(node, "exchanges/%2F/amq.topic")]
        return [row["message_stats"]["drop_unroutable_details"]["rate"] for row in [*rows, get(node, "overview")]]

    assert len(wait_for(lambda: all(found := rates()) and found, 20)) == 4
    assert get(node, "connections")[0]["recv_oct_details"]["rate"] > 0


@pytest.fixture
def scraped(monkeypatch):
    """`scraped(*conf)` starts a broker with a Prometheus port, whose address is in `metrics`."""
    monkeypatch.setenv("PLUGINS", "rabbitmq_prometheus")
    started = []

    def start(*conf):
        port = _free_ports()
        started.append(Node("prometheus.tcp.ip = 127.0.0.1", f"prometheus.tcp.port = {port + 3}", *conf, port=port))
        started[-1].metrics = f"http://127.0.0.1:{port + 3}"
        return started[-1]

    yield start
    for one in started:
        one.close()


def scrape(node, path="/metrics", **options):
    return requests.get(node.metrics + path, timeout=30, **options)


def total(text, name, label=""):
    """The sum of a metric's series that have `label`."""
    series = re.findall(rf"^rabbitmq_{name}(\{{.*\}})? (\S+)$", text, re.MULTILINE)
    assert series, f"no rabbitmq_{name}"
    return sum(float(value) for labels, value in series if label in labels)


def test_the_prometheus_port_has_what_rabbitmqs_dashboard_shows(scraped):
    node = scraped()
    mq = Client(node)
    work(mq)
    text = scrape(node).text
    assert [total(text, "global_publishers"), total(text, "global_consumers")] == [1, 2]
    mq.close()
    wait_for(lambda: total(scrape(node).text, "channels_closed_total") == 1, 15)

    text = scrape(node).text
    assert [name for name in DASHBOARD if not re.search(rf"^rabbitmq_{name}\b", text, re.MULTILINE)] == []
    assert [total(text, f"global_messages_{name}_total") for _, name, _ in WORK] == [count for *_, count in WORK]
    assert [total(text, f"message_size_bytes_{part}") for part in ("count", "sum")] == [7, 515]
    churn = ["channels_opened", "channels_closed", "queues_created", "queues_deleted"]
    assert [total(text, f"{name}_total") for name in churn] == [1, 1, 2, 0]
    assert 'queue="' not in text and 'rabbitmq_endpoint="aggregated"' in text


def test_the_other_pages_have_a_series_for_each_object(scraped):
    node = scraped()
    node.ctl("add_vhost", "other")
    mq = Client(node)
    mq.publish(mq.queue(), "a", "b")
    wait_for(
        lambda: 'rabbitmq_queue_messages_ready{vhost="/",queue="q"} 2' in scrape(node, "/metrics/per-object").text, 15
    )

    text = scrape(node, "/metrics/detailed?family=queue_coarse_metrics&family=exchange_names").text
    assert total(text, "detailed_queue_messages_ready", 'queue="q"') == 2
    assert total(text, "cluster_exchange_name", 'exchange="amq.topic"') == 2
    assert "queue_consumers" not in text and "rabbitmq_queue_" not in text
    assert 'queue="q"' not in scrape(node, "/metrics/detailed?family=queue_coarse_metrics&vhost=other").text
    assert scrape(node, "/api/overview").status_code == 404


def test_the_prometheus_port_can_need_a_login_and_move_its_path(scraped):
    settings = "authentication.enabled = true", "path = /stats", "return_per_object_metrics = true"
    node = scraped(*(f"prometheus.{line}" for line in settings))
    node.ctl("add_user", "ann", "secret")
    node.ctl("set_user_tags", "ann", "management")
    Client(node).queue()
    for path in ("/stats", "/stats/per-object", "/stats/detailed"):
        logins = None, ("ann", "secret"), ("guest", "guest")
        assert [scrape(node, path, auth=login).status_code for login in logins] == [401, 401, 200]
    wait_for(lambda: 'queue="q"' in scrape(node, "/stats", auth=("guest", "guest")).text, 15)
