"""The parts of a controller's stopper: the user's rules and the time budget."""

from collections.abc import Iterator

from ray.tune.stopper import CombinedStopper, NoopStopper, Stopper, TimeoutStopper


def rules_in(stopper: Stopper) -> list[Stopper]:
    """Return the user's own stoppers among those that Tune has combined."""
    return [part for part in _parts(stopper) if not isinstance(part, TimeoutStopper | NoopStopper)]


def budget_left_s(stopper: Stopper) -> float | None:
    """Return what is left of the time budget, or None if there is none."""
    return min((part._budget for part in _parts(stopper) if isinstance(part, TimeoutStopper)), default=None)


def spend_budget(stopper: Stopper, seconds: float) -> None:
    for part in _parts(stopper):
        if isinstance(part, TimeoutStopper):
            part._budget -= seconds


def _parts(stopper: Stopper) -> Iterator[Stopper]:
    if isinstance(stopper, CombinedStopper):
        for part in stopper._stoppers:
            yield from _parts(part)
    else:
        yield stopper
