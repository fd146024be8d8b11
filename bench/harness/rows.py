"""What is measured on both brokers: the groups `targets` and `corners`."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .brokers import Endpoint, Leveret, Node
from .perf import Run, Timing, perf
from .process import Failure, milliseconds, output_of

BACKLOG = "--workload backlog --name backlog"
SETTLE_SECONDS = 2


@dataclass(frozen=True)
class Sample:
    value: float
    cpu_ns: float | None = None


# No samples: this kind of broker cannot be measured in this way.
Measure = Callable[[Endpoint, Timing], list[Sample]]


@dataclass(frozen=True)
class Row:
    name: str
    target: float | None
    """How many times better than the peer Leveret should be."""
    measure: Measure
    unit: str

    @property
    def is_rate(self) -> bool:
        return self.unit.endswith("/s")


def rates(runs: list[Run]) -> list[Sample]:
    return [Sample(run["per_second"], run["broker_cpu_ns_each"]) for run in runs]


def workload(name: str, target: float, unit: str = "msg/s") -> Row:
    return Row(name, target, lambda broker, timing: rates(perf(broker, f"--workload {name} {timing.flags}")), unit)


def on_own_node(measure: Callable[[Node, Timing], list[Sample]], kind: type = Node) -> Measure:
    """For a measurement that needs the process, and a fresh one: it leaves a fresh one too."""

    def run(broker: Endpoint, timing: Timing) -> list[Sample]:
        if not (isinstance(broker, Node) and isinstance(broker, kind)):
            return []
        try:
            return measure(broker, timing)
        finally:
            broker.reset()

    return run


def p99_us(broker: Endpoint, timing: Timing) -> list[Sample]:
    runs = perf(broker, f"--workload p99-us {timing.flags}")
    return [Sample(run["latency"]["p99_us"], run["broker_cpu_ns_each"]) for run in runs]


def ctl_ms(node: Node, timing: Timing) -> list[Sample]:
    perf(node, "--phase fill --name listed --queues 10 --count 10")
    node.ctl("list_queues")
    return [Sample(milliseconds(lambda: node.ctl("list_queues"))) for _ in range(timing.runs)]


def idle_mb(node: Node, timing: Timing) -> list[Sample]:
    def once() -> Sample:
        node.reset()
        time.sleep(SETTLE_SECONDS)
        return Sample(node.resident_mb())

    return [once() for _ in range(timing.runs)]


def connection_kb(node: Node, timing: Timing) -> list[Sample]:
    connections = 1000

    def once() -> Sample:
        node.reset()
        time.sleep(SETTLE_SECONDS)
        (run,) = perf(node, f"--operation idle --clients {connections} --warmup 0s --duration {SETTLE_SECONDS}s")
        return Sample(run["broker_rss_growth_bytes"] / connections / 1000)

    return [once() for _ in range(timing.runs)]


def backlog_mb(node: Node, timing: Timing) -> list[Sample]:
    def once() -> Sample:
        time.sleep(SETTLE_SECONDS)
        return Sample(node.resident_mb())

    node.reset()
    perf(node, f"{BACKLOG} --phase fill --count 2000000")
    return [once() for _ in range(timing.runs)]


def restart_ms(node: Node, timing: Timing) -> list[Sample]:
    backlog = f"{BACKLOG} --count 1000000"
    node.reset()
    perf(node, f"{backlog} --phase fill")
    samples = [Sample(node.restart_ms()) for _ in range(timing.runs)]
    # RabbitMQ's classic queue does not promise to keep them all.
    if isinstance(node, Leveret):
        perf(node, f"{backlog} --phase drain")
    return samples


def unacked_shuffled(count: int) -> Measure:
    flags = f"--workload unacked-shuffled --count {count}"
    return lambda broker, timing: rates([run for _ in range(timing.runs) for run in perf(broker, flags)])


def cold_drain(broker: Endpoint, timing: Timing) -> list[Sample]:
    backlog = f"--workload backlog --name cold-{time.time_ns()} --count 500000"

    def once() -> Run:
        perf(broker, f"{backlog} --phase fill")
        return perf(broker, f"{backlog} --phase drain")[0]

    return rates([once() for _ in range(timing.runs)])


def tls(node: Node, timing: Timing) -> list[Sample]:
    with tempfile.TemporaryDirectory() as folder:
        cert, key = Path(folder, "cert.pem"), Path(folder, "key.pem")
        request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost"
        extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        output_of([*request.split(), *extensions.split(), "-keyout", key, "-out", cert])
        address = f"127.0.0.1:{node.tls_port}"
        files = [f"ssl_options.certfile = {cert}", f"ssl_options.keyfile = {key}"]
        node.reset(f"listeners.ssl.default = {address}", *files)
        node.await_tls()
        return rates(perf(node, f"--workload 1k-acked {timing.flags} --url amqps://{address}?cacertfile={cert}"))


def ctl_lines(timed: str) -> Measure:
    """Sends lines through `ctl publish`, `peek` and `consume`, and times one of them. rabbitmqctl has none."""
    count = 200_000
    lines = "".join(f"line {number}\n" for number in range(count))

    def once(node: Node) -> Sample:
        def consume() -> None:
            if node.ctl("consume", "lines", "--count", count) != lines:
                raise Failure("ctl consume did not print the lines that ctl publish read")

        took_ms = {
            "publish": milliseconds(lambda: node.ctl("publish", "", "lines", "--lines", stdin=lines)),
            "peek": milliseconds(lambda: node.ctl("peek", "lines", "--count", count)) if timed == "peek" else 0,
            "consume": milliseconds(consume),
        }
        return Sample(count / took_ms[timed] * 1000)

    def measure(node: Node, timing: Timing) -> list[Sample]:
        node.ctl("declare", "queue", "lines")
        return [once(node) for _ in range(timing.runs)]

    return on_own_node(measure, Leveret)


TARGETS = [
    workload("small", 40),
    workload("1k-acked", 20),
    workload("64k", 1.5),
    workload("fanout", 60),
    workload("topic", 40),
    workload("many-clients", 30),
    workload("priority", 20),
    workload("dead-letter", 25),
    workload("durable", 15),
    workload("durable-quorum", 15),
    workload("durable-100-queues", 25),
    workload("durable-one-by-one", 2.5),
    workload("declares", 3, "op/s"),
    Row("p99-us", 3, p99_us, "µs"),
    Row("ctl-ms", 100, on_own_node(ctl_ms), "ms"),
    Row("idle-mb", 12, on_own_node(idle_mb), "MB"),
    Row("connection-kb", 4, on_own_node(connection_kb), "kB"),
    Row("backlog-mb", 6, on_own_node(backlog_mb), "MB"),
    Row("restart-ms", 400, on_own_node(restart_ms), "ms"),
]

# The aim is ten times RabbitMQ, and no slower where round trips or the socket are the limit.
CORNERS = [
    workload("one-per-write", 1),
    workload("prefetch-1", 1),
    workload("prefetch-10", 1),
    workload("shared-queue", 10),
    workload("size-0", 10),
    workload("size-1", 10),
    workload("size-4097", 10),
    workload("size-131073", 1),
    workload("size-1m", 1),
    workload("size-16m", 1),
    Row("cold-drain", 10, cold_drain, "msg/s"),
    workload("behind-backlog", 10),
    workload("headers", 10),
    workload("fanout-1000", 10),
    workload("bindings-10k", 10),
    workload("bindings-100k", 10),
    workload("queues-10k", 10),
    workload("queues-100k", 10),
    workload("connections-10k", 10),
    workload("connection-churn", 1, "op/s"),
    workload("channel-churn", 1, "op/s"),
    workload("queue-churn", 1, "op/s"),
    workload("rpc", 1, "op/s"),
    workload("get", 1),
    workload("transactions", 1),
    workload("requeue-storm", 10),
    Row("unacked-shuffled-10k", 10, unacked_shuffled(10_000), "msg/s"),
    # RabbitMQ's time grows with the square of this count, so it would need many minutes for each run.
    Row("unacked-shuffled-100k", None, on_own_node(unacked_shuffled(100_000), Leveret), "msg/s"),
    Row("tls", 10, on_own_node(tls), "msg/s"),
    *(Row(f"ctl-{command}", None, ctl_lines(command), "msg/s") for command in ("publish", "peek", "consume")),
]
