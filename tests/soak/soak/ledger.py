"""What was published, what the broker promised about it, and what came back."""

import time
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from threading import RLock

from .lanes import Lane

CLOCK_TOLERANCE_SECONDS = 0.002


class Promise(Enum):
    IN_DOUBT = "in doubt"
    CONFIRMED = "confirmed"
    WITHDRAWN = "rolled back or refused"


@dataclass(slots=True)
class Entry:
    id: int
    lane: Lane
    checksum: int
    due: float
    transaction: int | None
    promise: Promise = Promise.IN_DOUBT
    may_be_purged: bool = False
    # Both hold indexes into the lane's destinations. A settled copy is one whose removal the broker has vouched for.
    seen: set[int] = field(default_factory=set)
    settled: set[int] = field(default_factory=set)

    def __str__(self) -> str:
        return f"message {self.id} ({self.lane.name}, {self.promise.value})"

    def copy_in(self, queue: str) -> int | None:
        return next((copy for copy, queues in enumerate(self.lane.destinations()) if queue in queues), None)

    def arrived(self) -> bool:
        return len(self.seen) == len(self.lane.destinations())


class Ledger:
    def __init__(self) -> None:
        self.lock = RLock()
        self.entries: list[Entry] = []
        self.counts: Counter[str] = Counter()
        self.waiting: Counter[str] = Counter()
        self.faults: list[str] = []
        self.unpurged: list[Entry] = []

    def count(self, event: str, times: int = 1) -> None:
        with self.lock:
            self.counts[event] += times

    def fault(self, text: str) -> None:
        print(f"FAULT {time.strftime('%T')}: {text}")
        self.faults.append(text)

    def sending(self, lane: Lane, body: bytes, wait_seconds: float, transaction: int | None) -> Entry:
        with self.lock:
            entry = Entry(len(self.entries), lane, zlib.crc32(body), time.time() + wait_seconds, transaction)
            self.entries.append(entry)
            self.counts["bytes published"] += len(body)
            if lane.name == "purged":
                self.unpurged.append(entry)
            return entry

    def answered(self, entries: Iterable[Entry], promise: Promise) -> None:
        with self.lock:
            for entry in entries:
                entry.promise = promise
                self.waiting[entry.lane.name] += promise is Promise.CONFIRMED and not entry.seen

    def received(self, queue: str, message_id: int, body: bytes) -> Entry:
        with self.lock:
            entry = self.entries[message_id]
            copy = entry.copy_in(queue)
            self.counts["deliveries"] += 1
            if zlib.crc32(body) != entry.checksum:
                self.fault(f"{entry} came from {queue} damaged")
            if (early := entry.due - time.time()) > CLOCK_TOLERANCE_SECONDS:
                self.fault(f"{entry} came from {queue} {early:.3f} s early")
            if copy is None:
                self.fault(f"{entry} came from {queue}, where it may not be")
                return entry
            if copy in entry.settled:
                self.fault(f"{entry} came from {queue} after a committed ack or a purge")
            self.waiting[entry.lane.name] -= entry.promise is Promise.CONFIRMED and not entry.seen
            entry.seen.add(copy)
            return entry

    def settled(self, queue: str, entries: Iterable[Entry]) -> None:
        with self.lock:
            for entry in entries:
                if (copy := entry.copy_in(queue)) is not None:
                    if copy in entry.settled:
                        self.fault(f"{entry} was in {queue} twice")
                    entry.settled.add(copy)
                    self.counts["committed acks"] += 1

    def purge_begins(self) -> list[Entry]:
        """The messages that a purge must remove if it succeeds."""
        with self.lock:
            return [entry for entry in self.unpurged if entry.promise is Promise.CONFIRMED]

    def purge_ended(self, removed: list[Entry]) -> None:
        with self.lock:
            for entry in self.unpurged:
                entry.may_be_purged = True
            for entry in removed:
                entry.settled.add(0)
            self.unpurged = [entry for entry in self.unpurged if not entry.settled]

    def balance(self) -> Counter[str]:
        """Closes the books, once the broker is empty. A message in doubt may be absent, but only as a whole."""
        outcomes: Counter[str] = Counter()
        # A delivery may run ahead of the disk, but a committed ack may not: it shows that the publish was stored.
        stored = {entry.transaction for entry in self.entries if entry.settled} - {None}
        for entry in self.entries:
            owed = entry.promise is Promise.CONFIRMED or entry.settled or entry.transaction in stored
            if entry.promise is Promise.WITHDRAWN and entry.seen:
                self.fault(f"{entry} was delivered")
            if entry.arrived():
                outcome = "delivered"
            elif entry.may_be_purged:
                outcome = "purged"
            elif owed:
                outcome = "LOST"
                self.fault(f"{entry} is lost")
            else:
                outcome = "absent"
            outcomes[f"{entry.promise.value}, {outcome}"] += 1
        return outcomes
