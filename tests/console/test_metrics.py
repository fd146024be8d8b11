"""/metrics and the example alert rules, as Prometheus's own tool reads them."""

import re
import subprocess
from pathlib import Path

import requests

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
