"""Start a new algorithm from trained weights.

At the launch, `sources` reads the weights into artifacts of the new experiment, which then no longer depends
on the old one. A mixin on the user's callbacks sets them in each trial, once its algorithm is built.

Experiments' configs hold `WarmStart`, `Source` and `with_sources` as pickles, so these names are a format.
"""

import contextlib
import contextvars
import dataclasses
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tune_resume._rllib.hints import Algorithm
from tune_resume._rllib.warm import internals, weights
from tune_resume.errors import ResumeError

logger = logging.getLogger(__name__)
_suspended = contextvars.ContextVar("suspended", default=False)


@dataclasses.dataclass(frozen=True)
class Source:
    """The trained weights that one policy starts from."""

    description: str
    file: os.PathLike[str]  # Keras weights, or a pickled dict with the arrays and the filter's statistics
    is_keras: bool = False


class WarmStart:
    """A mixin for the user's callbacks that sets the weights. A restore comes later, so a checkpoint wins."""

    warm_sources: Mapping[str, Source]

    def on_algorithm_init(self, *, algorithm: Algorithm, **kwargs: object) -> None:
        if not _suspended.get():
            _apply(algorithm, self.warm_sources)
        super().on_algorithm_init(algorithm=algorithm, **kwargs)  # type: ignore[misc]


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Skip the warm start of an algorithm that is about to be restored: its artifacts may not be here."""
    token = _suspended.set(True)
    try:
        yield
    finally:
        _suspended.reset(token)


def with_sources(callbacks: Any, sources: Mapping[str, Source]) -> Any:
    """Return `callbacks` with `WarmStart` mixed in. They are a class, a factory, a list of those, or None."""
    if isinstance(callbacks, list | tuple):
        first, *rest = callbacks or [None]
        return [with_sources(first, sources), *rest]
    callbacks = callbacks or internals.default_callbacks()
    if isinstance(callbacks, type):
        # A class must stay a class, or the old stack's policies ignore it.
        bases = (callbacks,) if issubclass(callbacks, WarmStart) else (WarmStart, callbacks)
        all_sources = {**getattr(callbacks, "warm_sources", {}), **sources}
        namespace = {"warm_sources": all_sources, "__module__": __name__}
        metaclass: type = type(callbacks)
        return metaclass(f"Warm{callbacks.__name__}", bases, namespace)

    def make() -> object:
        instance = callbacks()
        instance.__class__ = with_sources(type(instance), sources)
        return instance

    return make


def _apply(algorithm: Algorithm, sources: Mapping[str, Source]) -> None:
    """Set the weights and the filters of all policies, or of none if any source does not fit."""
    current = internals.get_weights(algorithm)
    optional = internals.training_only(algorithm, current)
    is_torch = algorithm.config.framework_str == "torch"

    fitted = {}
    statistics = {}
    problems = []
    for policy_id, source in sources.items():
        try:
            if policy_id not in current:
                raise ResumeError(f"The algorithm's policies are {sorted(current)}.")
            if source.is_keras:
                fitted[policy_id] = _from_keras(algorithm, policy_id, Path(source.file))
                continue
            stored = weights.read_data(Path(source.file))
            statistics[policy_id] = stored["statistics"]
            fitted[policy_id] = _fit(stored["weights"], current[policy_id], optional[policy_id], is_torch)
        except ResumeError as error:
            reasons = "".join(f"\n  {problem}" for problem in error.problems)
            problems.append(f"The policy {policy_id!r} cannot start from {source.description}:{reasons}")
    if problems:
        raise ResumeError(*problems)

    internals.set_weights(algorithm, fitted)
    for policy_id, source in sources.items():
        logger.info("The policy %r starts from %s.", policy_id, source.description)
        trained = statistics.get(policy_id)
        if trained and not internals.set_statistics(algorithm, policy_id, trained):
            logger.warning(
                "%s was trained behind a MeanStdFilter, and the policy %r has none that fits, so it sees "
                "other observations than it learned from. Give it the same filter.",
                source.description,
                policy_id,
            )


def _fit(source: weights.Arrays, current: Iterable[object], optional: set[str], is_torch: bool) -> object:
    """Return a policy's `current` weights with those of `source` in their place, or refuse them."""
    target = weights.by_name(current)
    if not is_torch:
        source = weights.in_order(source, target)
    if lines := weights.mismatches(source, target, optional):
        raise ResumeError(*lines)
    if untrained := [name for name in target if name not in source]:
        logger.warning("These are not in the source and start untrained: %s", ", ".join(untrained))
    fitted = {**target, **source}
    return fitted if isinstance(current, Mapping) else list(fitted.values())


def _from_keras(algorithm: Algorithm, policy_id: str, file: Path) -> object:
    """Load a Keras file into the local policy, and return that policy's weights."""
    if algorithm.config.framework_str == "torch":
        raise ResumeError("Keras weights need a TensorFlow model, and the framework is 'torch'.")
    policy = algorithm.get_policy(policy_id)
    load = internals.keras_importer(policy)
    if load is None:
        advice = "Give it a method import_from_h5(file) that loads the weights."
        raise ResumeError(f"{type(policy.model).__name__} does not hold exactly one Keras model. {advice}")

    try:
        load(str(file))
    except ValueError as error:  # Keras names only the first mismatch
        target = weights.by_name(policy.get_weights())
        lines = weights.mismatches(weights.in_order(weights.read_h5(file), target), target, set())
        raise ResumeError(*(lines or [str(error)])) from error
    return policy.get_weights()
