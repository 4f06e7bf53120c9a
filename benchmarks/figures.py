"""Rows of the benchmarks' table."""

from collections.abc import Iterator, Sequence
from statistics import median


def turns(rounds: int) -> Iterator[bool]:
    """Whether it is our turn. Who goes first alternates, so that drift favours neither."""
    for number in range(rounds):
        yield from (False, True) if number % 2 == 0 else (True, False)


def spread(samples: Sequence[float], unit: str) -> str:
    def short(value: float) -> str:
        return f"{value:.3g}" if value < 100 else f"{value:,.0f}"

    extremes = f" ({short(min(samples))} to {short(max(samples))})" if len(samples) > 1 else ""
    return f"{short(median(samples))} {unit}{extremes}"


def around_median(samples: Sequence[float]) -> tuple[float, float]:
    """The 95 % confidence interval of the median, by the sign test."""
    ordered = sorted(samples)
    outside = max(0, int(len(ordered) / 2 - 0.98 * len(ordered) ** 0.5) - 1)
    return ordered[outside], ordered[-1 - outside]


def row(measure: str, plain: str, ours: str, result: str) -> str:
    return f"| {measure} | {plain} | {ours} | {result} |"


def compared(measure: str, samples: dict[bool, list[float]], unit: str) -> str:
    """Return a row with plain Ray's samples (under False), ours, and the ratio of their medians."""
    ratio = median(samples[True]) / median(samples[False])
    return row(measure, spread(samples[False], unit), spread(samples[True], unit), f"{ratio:.3f} x")


def ours_alone(measure: str, samples: Sequence[float], unit: str) -> str:
    """Return a row for a cost that plain Ray does not have."""
    return row(measure, "", spread(samples, unit), "")
