"""The metrics and the example alert rules, as Prometheus and its own tool read them."""

import json
import re
import subprocess
from pathlib import Path

import requests
from node import Node, _free_ports, wait_for

RULES = Path(__file__).resolve().parents[2] / "packaging/prometheus-alerts.yml"


def scrape(node):
    node.ctl("declare", "queue", 'a "quoted"\\ name')
    with node.connect() as connection:
        channel = connection.channel()
        channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "direct"})
        channel.basic_publish("", 'a "quoted"\\ name', b"x")
    response = requests.get(f"{node.http}/metrics", auth=("guest", "guest"), timeout=30)
    response.raise_for_status()
    return response.text


def test_promtool_accepts_the_metrics(node):
    checked = subprocess.run(["promtool", "check", "metrics"], input=scrape(node), capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr


def test_the_alert_rules_are_valid_and_use_metrics_that_exist(node):
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    served = set(re.findall(r"^\w+", scrape(node), re.MULTILINE))
    used = set(re.findall(r"\b(?:rabbitmq|leveret)_\w+", RULES.read_text()))
    assert used and used <= served


def test_prometheus_scrapes_every_page(tmp_path):
    port = _free_ports()
    node, web = Node(f"prometheus.tcp.port = {port + 3}", port=port), f"127.0.0.1:{port + 2}"
    own = {"static_configs": [{"targets": [f"127.0.0.1:{port + 3}"]}]}
    login = {"username": "guest", "password": "guest"}
    jobs = [
        {"job_name": "aggregated", **own},
        {"job_name": "per-object", "metrics_path": "/metrics/per-object", **own},
        {
            "job_name": "detailed",
            "metrics_path": "/metrics/detailed",
            "params": {"family": ["queue_coarse_metrics"]},
            **own,
        },
        {"job_name": "management", "basic_auth": login, "static_configs": [{"targets": [f"127.0.0.1:{port + 1}"]}]},
    ]
    (tmp_path / "prometheus.yml").write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}))
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={web}"]

    def by_job(expression):
        try:
            reply = requests.get(f"http://{web}/api/v1/query", {"query": expression}, timeout=30)
        except requests.ConnectionError:
            return {}
        return {row["metric"]["job"]: row["value"][1] for row in reply.json()["data"]["result"]} if reply.ok else {}

    prometheus = subprocess.Popen(command, cwd=tmp_path)
    try:
        scrape(node)
        # Dashboards join each metric to the node's identity like this, which fails if a series is there twice.
        ready = '{__name__=~"rabbitmq_(detailed_)?queue_messages_ready"}'
        joined = f"sum by (job) ({ready} * on(instance, job) group_left(rabbitmq_cluster) rabbitmq_identity_info)"
        wait_for(lambda: by_job(joined) == {job["job_name"]: "1" for job in jobs}, 60)
        assert set(by_job("up").values()) == {"1"}
        for page in ("", "/per-object"):
            text = requests.get(f"http://127.0.0.1:{port + 3}/metrics{page}", timeout=30).text
            subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    finally:
        prometheus.kill()
        prometheus.wait()
        node.close()
