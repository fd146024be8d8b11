"""Measures Leveret beside RabbitMQ, one after the other, and prints Markdown tables.

Needs Linux and a release build: target/release, or the folder that BIN_DIR names.
Exits with 1 if a measurement fails, as when a message is lost, repeated or out of order. A missed target is only shown.
"""

import argparse
import json
import os
import signal
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from . import report
from .brokers import Endpoint, Leveret, RabbitMQ
from .perf import Timing
from .process import BIN_DIR, Failure
from .report import Comparison, Summary
from .rows import CORNERS, TARGETS, Row
from .scale import SCALE, Figure

ROWS = {row.name: row for row in (*TARGETS, *CORNERS)}
GROUPS = {"targets": [row.name for row in TARGETS], "corners": [row.name for row in CORNERS], "scale": list(SCALE)}


class Session:
    """Prints each result as it comes. A failure is reported and does not stop the rest."""

    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self.comparisons: list[Comparison] = []
        self.figures: list[tuple[str, Figure]] = []
        self.failures: list[str] = []

    def compare(self, rows: Sequence[Row], ours: Leveret, peer: Endpoint | None) -> None:
        print(report.comparison_heading(peer.name if peer else "Peer"), flush=True)
        for row in rows:
            ours.reset()
            result = Comparison(row, self._measure(row, ours), self._measure(row, peer) if peer else None)
            self.comparisons.append(result)
            print(report.comparison_line(result), flush=True)

    def check(self, names: Sequence[str], ours: Leveret) -> None:
        print(report.figure_heading(), flush=True)
        for name in names:
            ours.reset()
            with self._noting_failure(name):
                for figure in SCALE[name](ours):
                    self.figures.append((name, figure))
                    print(report.figure_line(name, figure), flush=True)

    def to_json(self) -> str:
        rows = [report.comparison_json(result) for result in self.comparisons]
        scale = [report.figure_json(name, figure) for name, figure in self.figures]
        return json.dumps({"rows": rows, "scale": scale, "failures": self.failures}, indent=2) + "\n"

    def _measure(self, row: Row, broker: Endpoint) -> Summary | None:
        with self._noting_failure(f"{row.name} on {broker.name}"):
            return Summary.of(row.measure(broker, self.timing))
        return None

    @contextmanager
    def _noting_failure(self, what: str) -> Iterator[None]:
        try:
            yield
        except (Failure, OSError) as failure:
            self.failures.append(f"{what}: {failure}")
            print(f"FAILED {self.failures[-1]}", file=sys.stderr)


def parse_arguments() -> argparse.Namespace:
    groups = (f"{group}: {' '.join(names)}" for group, names in GROUPS.items())
    listing = "\n".join(textwrap.fill(group, 100, subsequent_indent="  ", break_on_hyphens=False) for group in groups)
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", default=["targets"], metavar="NAME", help="groups or their members (default: targets)")
    add("--runs", type=int, default=3, help="runs that a median is taken of (default: 3)")
    add("--seconds", type=float, default=2, help="length of a run (default: 2)")
    add("--warmup", type=float, default=1, metavar="SECONDS", help="load before the first run (default: 1)")
    add("--json", type=Path, metavar="FILE", help="also write the results as JSON")
    add("--svg", type=Path, metavar="FILE", help="also write a chart of the ratios")
    peer = parser.add_mutually_exclusive_group().add_argument
    peer("--no-peer", action="store_true", help="measure Leveret alone")
    from_environment = os.environ.get("BENCH_PEER_URL")
    peer("--peer", metavar="URL", default=from_environment, help="race this broker instead (or set BENCH_PEER_URL)")
    args = parser.parse_args()

    args.names = list(dict.fromkeys(member for name in args.names for member in GROUPS.get(name, [name])))
    if unknown := [name for name in args.names if name not in ROWS and name not in SCALE]:
        parser.error(f"nothing is called {', '.join(unknown)}; --help lists the names")
    if args.runs < 1 or args.seconds < 0.001 or args.warmup < 0:
        parser.error("--runs and --seconds must be positive, and --warmup not negative")
    if args.svg and (args.no_peer or not ROWS.keys() & args.names):
        parser.error("--svg charts ratios, so it needs a peer and a row that is measured on both")
    for file in (args.json, args.svg):
        if file and not file.parent.is_dir():
            parser.error(f"cannot write {file}: there is no folder {file.parent}")
    for program in ("broker", "ctl"):
        if not (BIN_DIR / program).is_file():
            parser.error(f"there is no {BIN_DIR / program}; run `cargo build --release` or set BIN_DIR")
    return args


def start_peer(args: argparse.Namespace, stack: ExitStack) -> Endpoint | None:
    if args.no_peer:
        return None
    if args.peer:
        return Endpoint("Peer", args.peer)
    rabbitmq = stack.enter_context(closing(RabbitMQ()))
    rabbitmq.reset()
    return rabbitmq


def main() -> int:
    args = parse_arguments()
    session = Session(Timing(args.runs, args.seconds, args.warmup))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with closing(Leveret()) as ours:
            if rows := [ROWS[name] for name in args.names if name in ROWS]:
                with ExitStack() as stack:
                    peer = start_peer(args, stack)
                    session.compare(rows, ours, peer)
                if args.svg and peer:
                    args.svg.write_text(report.chart(session.comparisons, peer.name), encoding="utf-8")
            if checks := [name for name in args.names if name in SCALE]:
                print()
                session.check(checks, ours)
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        if args.json:
            args.json.write_text(session.to_json())
    return 1 if session.failures else 0
