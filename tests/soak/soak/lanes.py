"""The workload: each lane is a stream of messages, and the queues where they must end up."""

from dataclasses import dataclass
from typing import Any

RETRY_SECONDS = 0.2


@dataclass(frozen=True)
class Lane:
    name: str  # Also the routing key.
    exchange: str = ""
    # One entry for each copy of a message: the queues, one of which must deliver it.
    copies: tuple[tuple[str, ...], ...] = ()
    per_second: float = 8
    standing: int = 0  # Consumers leave this many messages waiting.
    expires: bool = False
    delayed: bool = False
    transacted: bool = False
    sent_twice: bool = False
    short_lived: bool = False  # Its queue is declared before each transaction, and deleted straight after.

    def destinations(self) -> tuple[tuple[str, ...], ...]:
        return self.copies or ((self.name,),)


LANES = [
    Lane("priority"),
    Lane("quorum"),
    Lane("fanout", exchange="amq.fanout", copies=(("fanout.a",), ("fanout.b",))),
    Lane("lazy", standing=1500, per_second=20),
    Lane("backlog", standing=1500, per_second=20),
    Lane("ttl", copies=(("ttl.expired",),), expires=True),
    Lane("delay", exchange="later", delayed=True),
    Lane("retry", per_second=4),
    Lane("bounded", copies=(("bounded", "bounded.spilled"),)),
    Lane("unique", sent_twice=True, per_second=4),
    Lane("purged"),
    Lane("tx", copies=(("tx.relayed",),), transacted=True, per_second=3),
    Lane("doomed", copies=(("doomed.dead",),), transacted=True, short_lived=True, per_second=2),
]


def dead_letters_to(queue: str) -> dict[str, Any]:
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


QUEUES: dict[str, dict[str, Any]] = {queue: {} for lane in LANES for copy in lane.destinations() for queue in copy} | {
    "priority": {"x-max-priority": 3},
    "quorum": {"x-queue-type": "quorum"},
    "lazy": {"x-queue-mode": "lazy"},
    "ttl": dead_letters_to("ttl.expired"),
    "retry": {
        "x-delayed-retry-type": "all",
        "x-delayed-retry-min": int(RETRY_SECONDS * 1000),
        "x-delivery-limit": 2,
        **dead_letters_to("retry.dead"),
    },
    "retry.dead": {},
    "bounded": dead_letters_to("bounded.spilled"),
    "unique": {"x-message-deduplication": True, "x-deduplication-key": "message-id", "x-cache-ttl": 60_000},
    "tx": {},
}

# A queue with these owes a dead letter for each message as soon as it has it.
SHORT_LIVED = {"x-message-ttl": 0, **dead_letters_to("doomed.dead")}

# These lose their messages to a TTL or a replay, never to a consumer.
UNREAD = {"ttl", "retry.dead"}
# These are left to the operator's purges and policies, and get a consumer only at the end.
READ_LAST = {"bounded", "purged"}
