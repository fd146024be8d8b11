"""Results as Markdown, JSON and an SVG chart."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from html import escape
from statistics import median

from .rows import Row, Sample
from .scale import Figure

NONE = "–"
VERDICTS = {True: "met", False: "**missed**", None: NONE}


@dataclass(frozen=True)
class Summary:
    median: float
    spread: float
    """The range of the samples, as a share of their median."""
    cpu_ns: float | None
    samples: list[float]

    @staticmethod
    def of(samples: Sequence[Sample]) -> "Summary | None":
        if not samples:
            return None
        values = [sample.value for sample in samples]
        cpu = [sample.cpu_ns for sample in samples if sample.cpu_ns is not None]
        middle = median(values)
        spread = (max(values) - min(values)) / middle if middle else 0
        return Summary(middle, spread, median(cpu) if cpu else None, values)


@dataclass(frozen=True)
class Comparison:
    row: Row
    ours: Summary | None
    peer: Summary | None

    @property
    def ratio(self) -> float | None:
        """How many times better Leveret is."""
        if not (self.ours and self.peer):
            return None
        over, under = (self.ours, self.peer) if self.row.is_rate else (self.peer, self.ours)
        return over.median / under.median if under.median > 0 else None

    @property
    def met(self) -> bool | None:
        return None if self.ratio is None or self.row.target is None else self.ratio >= self.row.target


def number(value: float) -> str:
    """Three significant digits: 8.12M, 107k, 2.5."""
    rounded = float(f"{value:.3g}")
    for scale, suffix in ((1e6, "M"), (1e3, "k")):
        if abs(rounded) >= scale:
            return f"{rounded / scale:g}{suffix}"
    return f"{rounded:g}"


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def heading(*titles: str) -> str:
    return f"{line(*titles)}\n{line(*('---' for _ in titles))}"


def comparison_heading(peer: str) -> str:
    sides = ("Leveret", "Spread", "CPU µs each", peer, "Spread", "CPU µs each")
    return heading("Workload", "Unit", *sides, "Ratio", "Target", "Result")


def comparison_line(result: Comparison) -> str:
    def side(summary: Summary | None) -> tuple[str, str, str]:
        if summary is None:
            return NONE, NONE, NONE
        cpu = NONE if summary.cpu_ns is None else number(summary.cpu_ns / 1000)
        return number(summary.median), f"{summary.spread:.0%}", cpu

    ratios = (NONE if ratio is None else f"{number(ratio)}×" for ratio in (result.ratio, result.row.target))
    sides = (*side(result.ours), *side(result.peer))
    return line(f"`{result.row.name}`", result.row.unit, *sides, *ratios, VERDICTS[result.met])


def figure_heading() -> str:
    return heading("Check", "Figure", "Measured", "At most", "Result")


def figure_line(check: str, figure: Figure) -> str:
    limit = NONE if figure.at_most is None else f"{number(figure.at_most)} {figure.unit}"
    return line(f"`{check}`", figure.what, f"{number(figure.value)} {figure.unit}", limit, VERDICTS[figure.met])


def comparison_json(result: Comparison) -> dict[str, object]:
    sides = {name: side and asdict(side) for name, side in (("leveret", result.ours), ("peer", result.peer))}
    row = result.row
    return {"name": row.name, "unit": row.unit, **sides, "ratio": result.ratio, "target": row.target, "met": result.met}


def figure_json(check: str, figure: Figure) -> dict[str, object]:
    return {"check": check, **asdict(figure), "met": figure.met}


def chart(results: Sequence[Comparison], peer: str) -> str:
    """A bar for each ratio on a log scale, growing from 1×, with a tick at its target."""
    bars = [(result, ratio) for result in results if (ratio := result.ratio)]
    extremes = [1, 10, *(ratio for _, ratio in bars), *(result.row.target or 1 for result, _ in bars)]
    low, high = math.floor(math.log10(min(extremes))), math.ceil(math.log10(max(extremes)))
    left, width, top, pitch = 160, 560, 44, 22
    bottom = top + pitch * len(bars)

    def x(ratio: float) -> float:
        return round(left + width * (math.log10(ratio) - low) / (high - low), 1)

    def text(at: float, y: float, anchor: str, words: str) -> str:
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [text(left, 24, "start", f"Times better than {peer} (log scale; a tick marks the target)")]
    for power in range(low, high + 1):
        parts.append(f'<path d="M{x(10**power)} {top}V{bottom}" stroke="#d0d7de"/>')
        parts.append(text(x(10**power), bottom + 16, "middle", f"{10**power:g}×"))
    for index, (result, ratio) in enumerate(bars):
        y = top + pitch * index
        colour = "#d1743a" if result.met is False else "#3a7bd1"
        parts.append(text(left - 8, y + 15, "end", result.row.name))
        parts.append(f'<path d="M{x(1)} {y + 11}H{x(ratio)}" stroke="{colour}" stroke-width="14"/>')
        parts.append(text(left + width + 64, y + 15, "end", f"{number(ratio)}×"))
        if result.row.target:
            parts.append(f'<path d="M{x(result.row.target)} {y + 1}v20" stroke="#1f2328" stroke-width="2"/>')
    size = f'width="{left + width + 80}" height="{bottom + 28}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])
