"""Samples memory, descriptors and disk, and judges whether each has levelled off."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from .broker import Broker
from .ledger import Ledger

MB = 1_000_000
GROWTH_ALLOWED = 1.2


@dataclass
class Gauge:
    name: str
    slack: float  # What it swings by in health: a few large bodies, or a file or two.
    samples: list[float] = field(default_factory=list)

    def judge(self, last: int, ledger: Ledger) -> None:
        """Compares the peaks of the two halves of the last samples."""
        samples = self.samples[-last:]
        before, after = max(samples[: len(samples) // 2]), max(samples[len(samples) // 2 :])
        print(f"  {self.name}: peak {before:.0f}, then {after:.0f}; {max(self.samples):.0f} over the whole run")
        if after > before * GROWTH_ALLOWED + self.slack:
            ledger.fault(f"{self.name} did not level off")


class Levels:
    def __init__(self) -> None:
        self.memory = Gauge("resident MB", slack=16)
        self.descriptors = Gauge("descriptors", slack=8)
        self.disk = Gauge("disk MB", slack=128)
        self.since_kill = 0

    def __str__(self) -> str:
        return ", ".join(f"{g.samples[-1]:.0f} {g.name}" for g in (self.memory, self.descriptors, self.disk))

    def sample(self, broker: Broker) -> None:
        process = Path(f"/proc/{broker.process.pid}")
        with suppress(FileNotFoundError):  # A file was deleted as it was counted.
            disk = sum(file.stat().st_blocks * 512 for file in (broker.folder / "data").rglob("*"))
            self.memory.samples.append(int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / MB)
            self.descriptors.samples.append(len(os.listdir(process / "fd")))
            self.disk.samples.append(disk / MB)
            self.since_kill += 1

    def judge(self, ledger: Ledger) -> None:
        """A kill hides a leak of memory or descriptors, so those are judged on the calm after the last one."""
        self.memory.judge(self.since_kill, ledger)
        self.descriptors.judge(self.since_kill, ledger)
        self.disk.judge(len(self.disk.samples), ledger)
