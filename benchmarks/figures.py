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


def row(
    measure: str, plain: str, ours: str, result: str, target: str = "", is_met: bool | None = None
) -> str:
    verdict = {True: "yes", False: "no", None: ""}[is_met]
    return f"| {measure} | {plain} | {ours} | {result} | {target} | {verdict} |"


def at_most(measure: str, samples: dict[bool, list[float]], unit: str, limit: float) -> str:
    ratio = median(samples[True]) / median(samples[False])
    plain, ours = spread(samples[False], unit), spread(samples[True], unit)
    return row(measure, plain, ours, f"{ratio:.3f} x", f"at most {limit:.2f} x", ratio <= limit)


def under(measure: str, samples: Sequence[float], unit: str, limit: float) -> str:
    return row(measure, "", spread(samples, unit), "", f"under {limit:g} {unit}", median(samples) < limit)
