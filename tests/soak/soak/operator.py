"""What an operator does meanwhile. A command may be cut short by a kill, but may fail for no other reason."""

import json
import random
import time
from functools import partial

from .broker import DISK_LIMIT, WATERMARK, Broker
from .clients import Clients
from .ledger import Ledger


class Operator:
    def __init__(self, broker: Broker, clients: Clients, ledger: Ledger) -> None:
        self.broker = broker
        self.clients = clients
        self.ledger = ledger

    def work(self) -> None:
        actions = [self.purge, self.look_for_purged, self.replay, self.set_policy, self.raise_alarm, self.disconnect]
        while not self.clients.draining.wait(random.uniform(0.2, 1.2)):
            random.choices(actions, [3, 3, 4, 4, 1, 0.3])[0]()

    def ctl(self, *words: str) -> bool:
        process = self.broker.process
        self.broker.ctl("await_startup")
        result = self.broker.ctl(*words)
        if result.returncode == 0:
            self.ledger.count(f"ctl {words[0]}")
            return True
        time.sleep(0.5)  # For a killed broker to be reaped.
        if process.returncode is None:
            self.ledger.fault(f"ctl {' '.join(words)}: {result.stderr.strip()}")
        return False

    def purge(self) -> None:
        doomed = self.ledger.purge_begins()
        self.ledger.purge_ended(doomed if self.ctl("purge_queue", "purged") else [])

    def look_for_purged(self) -> None:
        self.clients.attempt(partial(self.clients.empty, "purged"))

    def replay(self) -> None:
        self.ctl("replay", "retry.dead")

    def set_policy(self) -> None:
        name, pattern, definition = random.choice(
            [
                ("bounded", "^bounded$", {"max-length": random.randrange(200)}),
                ("bounded", "^bounded$", {"max-length": 200, "message-ttl": random.randrange(3000)}),
                ("paging", "^(priority|fanout.a|ttl|retry|tx)$", {"queue-mode": random.choice(["lazy", "default"])}),
            ]
        )
        self.ctl("set_policy", name, pattern, json.dumps(definition), "--apply-to", "queues")

    def raise_alarm(self) -> None:
        *command, alarming, usual = random.choice(
            [
                ("set_vm_memory_high_watermark", "absolute", "1MB", WATERMARK),
                ("set_disk_free_limit", "900TB", DISK_LIMIT),
            ]
        )
        self.ledger.count("alarms", self.ctl(*command, alarming))
        time.sleep(random.uniform(0.2, 2))
        self.ctl(*command, usual)

    def disconnect(self) -> None:
        self.ctl("close_all_connections", "soak")
