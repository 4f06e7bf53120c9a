"""Tune's two kinds of search: grid and random variants, and a `Searcher` that makes suggestions."""

from __future__ import annotations

import contextlib
import copy
import random
import sys
from typing import Any

import numpy
from ray.tune.search import BasicVariantGenerator, ConcurrencyLimiter, SearchGenerator, create_searcher

from tune_resume._ray.patches import replaced


def is_supported(search_alg: Any) -> bool:
    return isinstance(search_alg, BasicVariantGenerator | SearchGenerator)


def suggests(search_alg: Any) -> bool:
    return isinstance(search_alg, SearchGenerator)


def pristine(search_alg: Any) -> Any:
    """Without the experiment's spec, whose storage path would send new trials to the old place."""
    if suggests(search_alg):
        return SearchGenerator(search_alg.searcher)
    fresh = copy.copy(search_alg)
    fresh._trial_generator, fresh._iterators, fresh._trial_iter = [], [], None
    fresh._total_samples, fresh._finished, fresh._live_trials = 0, False, set()
    return fresh


def as_tune_builds(given: Any, max_concurrent: int | None) -> Any:
    """The search that `tune.run` makes of these arguments."""
    given = create_searcher(given) if isinstance(given, str) else given
    if not given:
        return BasicVariantGenerator(max_concurrent=max_concurrent or 0)
    if is_supported(given):
        return given
    needs_limiter = max_concurrent and not isinstance(given, ConcurrencyLimiter)
    return SearchGenerator(ConcurrencyLimiter(given, max_concurrent) if needs_limiter else given)


def random_state() -> tuple[Any, Any]:
    """Random search, `sample_from` and PBT draw from the process's own generators."""
    return numpy.random.get_state(), random.getstate()


def set_random_state(state: tuple[Any, Any] | None) -> None:
    """None seeds them anew."""
    numpy.random.set_state(state[0] if state else numpy.random.RandomState().get_state())
    random.setstate(state[1] if state else random.Random().getstate())


def limiter_of(search_alg: Any) -> Any:
    searcher = getattr(search_alg, "searcher", None)
    while searcher is not None and not isinstance(searcher, ConcurrencyLimiter):
        searcher = getattr(searcher, "searcher", None)
    return searcher


def concurrency_of(search_alg: Any) -> int | None:
    limited = limiter_of(search_alg) if suggests(search_alg) else search_alg
    return getattr(limited, "max_concurrent", None) or None


def set_concurrency(search_alg: Any, limit: int, live: set[str]) -> None:
    if not suggests(search_alg):
        search_alg.max_concurrent = limit
    elif limiter := limiter_of(search_alg):
        limiter.max_concurrent = limit
        limiter._set_searcher_max_concurrency()
    else:
        search_alg.searcher = limiter = ConcurrencyLimiter(search_alg.searcher, limit)
        limiter.live_trials, limiter.num_unfinished_live_trials = set(live), len(live)


def count_trials(search_alg: Any, param_space: dict[str, Any], num_samples: int) -> int:
    from ray.tune.search.variant_generator import _count_variants

    if num_samples == -1:
        return sys.maxsize
    if suggests(search_alg):
        return num_samples
    spec = {"config": param_space, "num_samples": num_samples}
    return int(_count_variants(spec, copy.deepcopy(search_alg._points_to_evaluate)))


def next_variant(search_alg: Any, wanted: bool) -> Any:
    """Move the grid on by one. Building a `Trial` is slow, so it is done only where it is wanted."""
    iterator = search_alg._iterators[-1]

    def count(resolved_vars: Any, spec: Any) -> None:
        iterator.counter += 1

    with contextlib.nullcontext() if wanted else replaced(iterator, "create_trial", count):
        return next(iterator, None)


def skip_configuring(algorithm: Any) -> None:
    """It was told the metric and the space at launch, and `tune.run` raises if it says so."""

    def accept(*args: Any, **spec: Any) -> bool:
        del algorithm.set_search_properties
        return True

    algorithm.set_search_properties = accept
