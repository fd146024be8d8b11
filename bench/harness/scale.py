"""The group `scale`: Leveret alone, against absolute limits. Each check is given a fresh broker."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from .brokers import Node
from .perf import perf, started
from .process import Failure, cpu_seconds, milliseconds, written_mb
from .rows import BACKLOG, SETTLE_SECONDS
from .web import get, watched

QUIET_QUEUE = "--workload p99-us --rate 1000 --warmup 0s"


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        return None if self.at_most is None else self.value <= self.at_most


Check = Callable[[Node], Iterator[Figure]]


def settled(node: Node) -> tuple[float, float]:
    """Resident megabytes once the broker is quiet, and the median of five restarts after SIGKILL."""
    time.sleep(SETTLE_SECONDS)
    return node.resident_mb(), statistics.median(node.restart_ms() for _ in range(5))


def deep_backlog(node: Node) -> Iterator[Figure]:
    measured = []
    for millions in (2, 100):
        backlog = f"{BACKLOG} --size 16 --count {millions * 1_000_000}"
        node.reset()
        perf(node, f"{backlog} --phase fill")
        measured.append(settled(node))
        yield Figure(f"resident with {millions}M messages of 16 B", measured[-1][0], "MB")
        yield Figure(f"restart with {millions}M", measured[-1][1], "ms")
        yield Figure(
            f"drain of {millions}M, in order", perf(node, f"{backlog} --phase drain")[0]["per_second"], "msg/s"
        )
    for what, few, many in zip(("resident", "restart"), *measured, strict=True):
        yield Figure(f"{what}, 100M against 2M", many / few, "×", 1.5)


def deduplication(node: Node) -> Iterator[Figure]:
    def rates(name: str, flags: str = "") -> list[float]:
        """The `durable` workload on a queue that stays. That takes one process to publish and another to consume."""
        durable = f"--workload durable --name {name} {flags}"
        with started(node, f"{durable} --phase fill --count 1000000000") as publishing:
            while not node.depths().get(f"perf-{name}.0"):
                if publishing.process.poll() is not None:
                    publishing.runs()
            runs = perf(node, f"{durable} --phase drain --warmup 2s --runs 5 --duration 2s")
        node.ctl("purge_queue", f"perf-{name}.0")
        return [run["per_second"] for run in runs]

    keys = {"message-deduplication": True, "deduplication-key": "message-id", "cache-ttl": 86_400_000}
    node.ctl("set_policy", "keys", "^perf-keyed", json.dumps(keys), "--apply-to", "queues")
    keyed = "--name keyed --ids --persistent"
    yield Figure("taking 50M keys", perf(node, f"{keyed} --phase fill --count 50000000")[0]["per_second"], "msg/s")
    node.ctl("purge_queue", "perf-keyed.0")
    resident, restart = settled(node)
    yield Figure("resident with 50M keys", resident, "MB", 150)
    yield Figure("restart", restart, "ms", 1000)
    # Before and after, so that a drift in the machine's speed falls on both alike.
    before, checked, after = rates("before"), rates("keyed", "--ids"), rates("after")
    cost = 1 - statistics.median(checked) / statistics.median(before + after)
    yield Figure("durable with no keys", statistics.median(before + after), "msg/s")
    yield Figure("durable lost to checking against them", cost * 100, "%", 30)


def trickle(node: Node) -> Iterator[Figure]:
    """Each of 5,000 queues gets two messages a second, when they are nearly empty and when they are deep."""
    queues, size, deep, seconds = 5000, 200, 2000, 20
    binding = {"vhost": "/", "source": "amq.fanout", "destination_type": "queue", "routing_key": "", "arguments": {}}
    bindings = [{**binding, "destination": f"perf-trickle.{number}"} for number in range(queues)]

    def times_written(pace: str, depth: int = 0) -> float:
        """Counts until the broker is at rest, so that the checkpoint after the last message is included."""
        node.reset()
        with started(node, f"--name trickle --phase fill --persistent --size {size} --count 10000000 {pace}"):
            time.sleep(SETTLE_SECONDS)
            if depth:
                node.ctl("import_definitions", stdin=json.dumps({"bindings": bindings}))
                node.ctl("publish", "amq.fanout", "", "--lines", stdin=("." * size + "\n") * depth)
                time.sleep(SETTLE_SECONDS)
            held, written = sum(node.depths().values()), written_mb(node.pid)
            time.sleep(seconds)
        time.sleep(SETTLE_SECONDS)
        return (written_mb(node.pid) - written) * 1e6 / (size * (sum(node.depths().values()) - held))

    for how, pace in {"by fan-out": "--rate 2 --exchange fanout", "each its own": f"--rate {2 * queues}"}.items():
        yield Figure(f"bytes written for each byte, {how}", times_written(f"--queues {queues} {pace}"), "×", 10)
        yield Figure(f"the same, {deep:,} deep", times_written(f"--queues {queues} {pace}", deep), "×", 10)
    # Each sync writes a whole page of the journal. This shows how much of the last two figures is due to that alone.
    yield Figure("the same pace into one queue", times_written(f"--rate {2 * queues}"), "×")


def watermark_flood(node: Node) -> Iterator[Figure]:
    flood = "--name flood --size 1000 --count 5000000 --queues 2000 --publishers 50"
    flood += " --consumer-connections 50 --ack each --prefetch 100"
    node.ctl("set_vm_memory_high_watermark", "absolute", "200MB")
    yield Figure("5 GB into 2,000 queues", perf(node, f"{flood} --phase fill")[0]["per_second"], "msg/s")
    yield Figure("peak resident while filling", node.peak_mb(), "MB", 250)
    yield Figure("drain, nothing lost", perf(node, f"{flood} --phase drain")[0]["per_second"], "msg/s")
    yield Figure("peak resident after draining", node.peak_mb(), "MB", 250)


def import_queues(node: Node) -> float:
    """Imports 10,000 queues with 50,000 bindings, and returns the milliseconds that it took."""
    names = [f"imported.{number}" for number in range(10_000)]
    common = {"vhost": "/", "arguments": {}}
    binding = {**common, "source": "amq.topic", "destination_type": "queue"}
    definitions = {
        "queues": [{**common, "name": name, "durable": True, "auto_delete": False} for name in names],
        "bindings": [
            {**binding, "destination": name, "routing_key": f"{name}.{n}.*"} for name in names for n in range(5)
        ],
    }
    text = json.dumps(definitions)
    took_ms = milliseconds(lambda: node.ctl("import_definitions", stdin=text))
    if (found := len(node.depths())) != len(names):
        raise Failure(f"{found} of {len(names)} queues were imported")
    return took_ms


def definitions(node: Node) -> Iterator[Figure]:
    yield Figure("import of 10,000 queues with 50,000 bindings", import_queues(node), "ms", 2000)
    yield Figure("list_queues", milliseconds(lambda: node.ctl("list_queues")), "ms", 100)
    yield Figure("list_bindings", milliseconds(lambda: node.ctl("list_bindings")), "ms")
    with started(node, f"{QUIET_QUEUE} --duration 3s") as publishing:
        time.sleep(1)
        policy = ("set_policy", "all", ".*", '{"max-length": 1000000}', "--apply-to", "queues")
        yield Figure("a policy over all of them", milliseconds(lambda: node.ctl(*policy)), "ms")
        yield Figure("a publisher's p99 meanwhile", publishing.runs()[0]["latency"]["p99_us"] / 1000, "ms", 5)


def deadlines(kind: str, node: Node) -> Iterator[Figure]:
    lead_seconds, watched_seconds, due_rate = 90, 20, 20_000
    pending = f"--workload {kind} --name pending --due-after {lead_seconds}s --due-rate {due_rate}"
    first_due = time.monotonic() + lead_seconds
    perf(node, f"{pending} --phase fill --count 10000000")
    time.sleep(SETTLE_SECONDS)
    yield Figure("resident with 10M pending", node.resident_mb(), "MB", 300)
    yield Figure("restart", node.restart_ms(), "ms", 2000)
    if (spare := first_due - time.monotonic()) < 1:
        raise Failure(f"filling and restarting took over {lead_seconds} s, so messages came due unwatched")
    (run,) = perf(node, f"{pending} --phase drain --warmup 0s --duration {spare + watched_seconds:.0f}s")
    if run["count"] < 0.9 * due_rate * watched_seconds:
        raise Failure(f"only {run['count']} messages arrived in {watched_seconds} s")
    yield Figure("p99 lateness at 20,000/s", run["latency"]["p99_us"] / 1000, "ms", 20)
    yield Figure("early", run["latency"]["early"], "messages", 0)
    yield Figure("peak resident meanwhile", node.peak_mb(), "MB", 300)


def retries(node: Node) -> Iterator[Figure]:
    count = 10_000_000
    jobs = "--size 100 --persistent --prefetch 500 --ack requeue --name jobs"
    wait = {"delayed-retry-type": "all", "delayed-retry-min": 3_600_000}
    node.ctl("set_policy", "retry", "^perf-jobs", json.dumps(wait), "--apply-to", "queues")
    perf(node, f"{jobs} --phase fill --count {count}")
    with started(node, f"{jobs} --phase drain --warmup 0s --duration 120s"):
        deadline = time.monotonic() + 120
        while (waiting := int(node.ctl("-s", "list_queues", "messages_delayed"))) != count:
            if time.monotonic() > deadline:
                raise Failure(f"{waiting} of {count} messages wait for a retry")
            time.sleep(0.5)
    time.sleep(SETTLE_SECONDS)
    yield Figure("resident with 10M waiting", node.resident_mb(), "MB", 300)
    yield Figure("peak resident while they failed", node.peak_mb(), "MB", 300)
    yield Figure("restart", node.restart_ms(), "ms", 2000)


def replay(node: Node) -> Iterator[Figure]:
    count = 1_000_000
    letters = f"--workload backlog --name work --count {count}"
    node.ctl("declare", "queue", "dead")
    expire = {"message-ttl": 0, "dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
    node.ctl("set_policy", "expire", "^perf-work", json.dumps(expire), "--apply-to", "queues")
    perf(node, f"{letters} --phase fill")
    deadline = time.monotonic() + 60
    while (dead := node.depths()["dead"]) != count:
        if time.monotonic() > deadline:
            raise Failure(f"{dead} of {count} messages were dead-lettered")
        time.sleep(0.1)
    node.ctl("clear_policy", "expire")
    node.restart_ms()  # so that the peak is the replay's own
    yield Figure("replay of 1M dead letters", milliseconds(lambda: node.ctl("replay", "dead")), "ms", 3000)
    yield Figure("peak resident meanwhile", node.peak_mb(), "MB")
    perf(node, f"{letters} --phase drain")


def quiet_p99(node: Node, beside: str, seconds: float) -> Figure:
    (run,) = perf(node, f"{QUIET_QUEUE} --duration {seconds:.0f}s")
    return Figure(f"a quiet queue's p99 beside {beside}", run["latency"]["p99_us"] / 1000, "ms", 5)


def fairness(node: Node) -> Iterator[Figure]:
    # Persistent messages that stay in a backlog force the journal to be cut, and so checkpoints.
    for beside, flood in {"a flood": "small", "checkpoints": "behind-backlog"}.items():
        with started(node, f"--workload {flood} --warmup 0s --duration 8s") as load:
            time.sleep(2)
            yield quiet_p99(node, beside, 5)
            load.runs()
    lead_seconds = 20
    expiring = f"--workload mixed-ttl --name expiring --count 2000000 --due-after {lead_seconds}s --due-rate 2000000"
    first_due = time.monotonic() + lead_seconds
    perf(node, f"{expiring} --phase fill")
    if (spare := first_due - time.monotonic()) < 0:
        raise Failure(f"filling took over {lead_seconds} s, so the expiry began unwatched")
    time.sleep(spare)
    yield quiet_p99(node, "the expiry of 2M in a second", 2)
    perf(node, f"{expiring} --phase drain")


def idle_cpu(node: Node) -> Iterator[Figure]:
    seconds = 20
    import_queues(node)
    time.sleep(SETTLE_SECONDS)
    before = cpu_seconds(node.pid)
    time.sleep(seconds)
    yield Figure("idle with 10,000 queues", (cpu_seconds(node.pid) - before) / seconds * 100, "% of a core", 0.5)


def http_listings(node: Node) -> Iterator[Figure]:
    import_queues(node)
    for what, path, at_most in (
        ("the API's overview", "/api/overview", 50),
        ("a page of the API's queues", "/api/queues?page=100&sort=messages", 50),
        ("the console's overview", "/", 50),
        ("a page of the console's queues", "/queues?page=100&sort=messages_ready", 50),
        ("a scrape", "/metrics", None),
    ):
        took_ms = statistics.median(milliseconds(partial(get, node, path)) for _ in range(9))
        yield Figure(f"{what} with 10,000 queues", took_ms, "ms", at_most)


def http_overhead(node: Node) -> Iterator[Figure]:
    def rate() -> float:
        return perf(node, "--workload 1k-acked --runs 1 --warmup 0s --duration 10s")[0]["per_second"]

    import_queues(node)
    rate()
    costs = []
    # In pairs, so that a drift in the machine's speed falls on both alike.
    for _ in range(5):
        alone = rate()
        with watched(node):
            costs.append((1 - rate() / alone) * 100)
    yield Figure("1k-acked lost to a console and a scrape every 5 s", statistics.median(costs), "%", 3)


SCALE: dict[str, Check] = {
    "deep-backlog": deep_backlog,
    "deduplication": deduplication,
    "trickle": trickle,
    "watermark-flood": watermark_flood,
    "definitions": definitions,
    "delayed": partial(deadlines, "delayed"),
    "mixed-ttl": partial(deadlines, "mixed-ttl"),
    "retries": retries,
    "replay": replay,
    "fairness": fairness,
    "idle-cpu": idle_cpu,
    "http-listings": http_listings,
    "http-overhead": http_overhead,
}
