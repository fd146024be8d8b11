"""Kills fall at random in the first three quarters of the run. The last is calm, and then the queues are drained."""

import argparse
import logging
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from threading import Thread

from .broker import Broker
from .clients import Clients
from .lanes import LANES, QUEUES, READ_LAST, UNREAD
from .ledger import Ledger
from .levels import Levels
from .operator import Operator

DRAIN_SECONDS = 120
MOST_FAULTS = 20


def start_clients(clients: Clients) -> tuple[list[Thread], list[Thread]]:
    sessions = {queue: partial(clients.consume, queue) for queue in QUEUES.keys() - UNREAD - READ_LAST}
    consumers = sessions | {"tx": partial(clients.relay), "retry": partial(clients.retry)}
    return (
        [clients.keep(partial(clients.publish, lane), clients.draining) for lane in LANES],
        [clients.keep(session, clients.done) for session in consumers.values()],
    )


def batter(broker: Broker, ledger: Ledger, seconds: float, kills: int) -> Levels:
    levels = Levels()
    start = time.monotonic()
    kill_times = sorted((random.uniform(0, seconds * 0.75) for _ in range(kills)), reverse=True)
    next_report = 60
    while (elapsed := time.monotonic() - start) < seconds and len(ledger.faults) < MOST_FAULTS:
        if (code := broker.process.poll()) is not None:
            raise SystemExit(f"the broker ended by itself with status {code}; see {broker.log}")
        levels.sample(broker)
        if elapsed >= next_report:
            next_report += 60
            print(f"{elapsed / 60:.0f} min: {len(ledger.entries)} messages, {ledger.counts['kills']} kills, {levels}")
        if kill_times and kill_times[-1] <= elapsed:
            kill_times.pop()
            ledger.count("lives that paged", bool((status := broker.status()) and status["paging"]["paged_out"]))
            broker.kill_and_restart()
            ledger.count("kills")
            levels.since_kill = 0
            if random.random() < 0.2:
                time.sleep(random.uniform(0, 0.08))
                broker.kill_and_restart()
                ledger.count("further kills during start-up")
        time.sleep(random.uniform(0.1, 0.4))
    return levels


def drain(broker: Broker, operator: Operator, ledger: Ledger) -> None:
    deadline = time.monotonic() + DRAIN_SECONDS
    while any(count for name, count in broker.status()["totals"].items() if name.startswith("messages")):
        if time.monotonic() > deadline:
            ledger.fault(f"the queues did not drain:\n{broker.ctl('list_queues').stdout}")
            return
        operator.replay()
        time.sleep(0.5)


def soak(broker: Broker, ledger: Ledger, seconds: float, kills: int) -> None:
    if (started := broker.ctl("await_startup")).returncode:
        raise SystemExit(f"{started.stderr}see {broker.log}")
    clients = Clients(broker.port, ledger)
    clients.prepare()
    publishers, consumers = start_clients(clients)
    operator = Operator(broker, clients, ledger)
    operating = Thread(target=operator.work, daemon=True)
    operating.start()

    levels = batter(broker, ledger, seconds, kills)

    clients.draining.set()
    for thread in [operating, *publishers]:
        thread.join(DRAIN_SECONDS)
        if thread.is_alive():
            raise SystemExit(f"the broker left a publisher or ctl waiting; see {broker.log}")
    consumers += [clients.keep(partial(clients.consume, queue), clients.done) for queue in READ_LAST]
    drain(broker, operator, ledger)
    clients.done.set()
    for thread in consumers:
        thread.join(DRAIN_SECONDS)
    broker.process.terminate()
    if code := broker.process.wait(DRAIN_SECONDS):
        ledger.fault(f"the broker stopped with status {code}")
    for line in broker.errors():
        ledger.fault(f"the broker logged: {line}")

    for title, counts in [("Messages", ledger.balance()), ("Events", ledger.counts)]:
        print(title, *(f"  {name}: {count}" for name, count in sorted(counts.items())), sep="\n")
    print("Levels")
    levels.judge(ledger)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/soak/run", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="how long the load runs (default: %(default)s)")
    parser.add_argument("--kills", type=int, default=200, help="SIGKILLs in that time (default: %(default)s)")
    options = parser.parse_args()
    if not 0 <= options.kills <= options.minutes * 60 or options.minutes < 0.25:
        parser.error("a run takes at least 0.25 minutes, and at most one kill a second")
    logging.disable()  # pika reports every lost connection.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    folder = Path(tempfile.mkdtemp(prefix="leveret-soak-"))
    broker, ledger = Broker(Path(os.environ["BIN_DIR"]), folder), Ledger()
    try:
        soak(broker, ledger, options.minutes * 60, options.kills)
    finally:
        broker.kill()
    if ledger.faults:
        print(f"FAILED with {len(ledger.faults)} faults; the log and the data are in {folder}")
        return 1
    shutil.rmtree(folder)
    print("Clean")
    return 0


sys.exit(main())
