"""Drives `ctl perf` and reads its report."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypedDict, cast

from .brokers import Endpoint
from .process import BIN_DIR, Failure


class Latency(TypedDict):
    p99_us: float
    early: int


class Run(TypedDict):
    """The fields of a run in `ctl perf`'s report that the harness reads."""

    count: int
    per_second: float
    latency: Latency
    broker_cpu_ns_each: float | None
    broker_rss_growth_bytes: int


@dataclass(frozen=True)
class Timing:
    runs: int
    seconds: float
    warmup: float

    @property
    def flags(self) -> str:
        return f"--runs {self.runs} --duration {self.seconds * 1000:.0f}ms --warmup {self.warmup * 1000:.0f}ms"


class Load:
    """One running `ctl perf`."""

    def __init__(self, broker: Endpoint, flags: str) -> None:
        self._flags = flags
        command = [str(BIN_DIR / "ctl"), "perf", "--formatter", "json", *flags.split()]
        if (pid := broker.pid) is not None:
            command += ["--broker-pid", str(pid)]
        environment = {**os.environ, "CTL_PERF_URL": broker.url}
        self.process = subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    def runs(self) -> list[Run]:
        """Waits for the end."""
        report, errors = self.process.communicate()
        if self.process.returncode != 0:
            raise Failure(f"ctl perf {self._flags}: {errors.strip()}")
        return cast(list[Run], json.loads(report)["runs"])


@contextmanager
def started(broker: Endpoint, flags: str) -> Iterator[Load]:
    """A load that runs beside the `with` block, and does not outlive it."""
    load = Load(broker, flags)
    with load.process:
        try:
            yield load
        finally:
            load.process.terminate()


def perf(broker: Endpoint, flags: str) -> list[Run]:
    with started(broker, flags) as load:
        return load.runs()
