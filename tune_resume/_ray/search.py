"""Tune's two kinds of search: grid and random variants, and a `Searcher` that makes suggestions."""

import copy
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy
from ray import tune
from ray.tune.search import BasicVariantGenerator, ConcurrencyLimiter, SearchAlgorithm, SearchGenerator
from ray.tune.search.variant_generator import _count_variants

from tune_resume._ray.patches import patch, patched
from tune_resume._ray.protocols import Trial

RandomState = tuple[object, Any]  # numpy's and Python's
_OPTUNA = "ray.tune.search.optuna.optuna_search.OptunaSearch"


def is_supported(search_alg: SearchAlgorithm) -> bool:
    return isinstance(search_alg, BasicVariantGenerator | SearchGenerator)


def suggests(search_alg: SearchAlgorithm) -> bool:
    """Tell whether the search has a `Searcher`, and is not Tune's grid and random variants."""
    return isinstance(search_alg, SearchGenerator)


def pristine(search_alg: SearchAlgorithm) -> SearchAlgorithm:
    """Return a search without its experiment, whose storage path would send new trials to the old place."""
    if suggests(search_alg):
        return SearchGenerator(search_alg.searcher)
    fresh = copy.copy(search_alg)
    fresh._trial_generator = []
    fresh._iterators = []
    fresh._trial_iter = None
    fresh._total_samples = 0
    fresh._finished = False
    fresh._live_trials = set()
    return fresh


def as_tune_builds(given: object, max_concurrent: int | None) -> SearchAlgorithm:
    """Return the search that `tune.run` makes of these arguments."""
    if isinstance(given, str):
        given = tune.create_searcher(given)
    if not given:
        return BasicVariantGenerator(max_concurrent=max_concurrent or 0)
    if is_supported(given):
        return given
    if max_concurrent and not isinstance(given, ConcurrencyLimiter):
        given = ConcurrencyLimiter(given, max_concurrent)
    return SearchGenerator(given)


def random_state() -> RandomState:
    """Return the state of the process's generators, which random search, `sample_from` and PBT draw from."""
    return numpy.random.get_state(), random.getstate()


def set_random_state(state: RandomState | None) -> None:
    """Set the process's generators. None seeds them anew."""
    numpy.random.set_state(state[0] if state else numpy.random.RandomState().get_state())
    random.setstate(state[1] if state else random.Random().getstate())


def _layers(searcher: object) -> Iterator[Any]:
    """Yield a search, then its searcher, and then each searcher that the one before wraps."""
    while searcher is not None:
        yield searcher
        searcher = getattr(searcher, "searcher", None)


def limiter_of(search_alg: SearchAlgorithm) -> ConcurrencyLimiter | None:
    return next((layer for layer in _layers(search_alg) if isinstance(layer, ConcurrencyLimiter)), None)


def limits_itself(search_alg: SearchAlgorithm) -> bool:
    """Tell whether the searcher has taken over the limiter's job of counting the running trials."""
    limiter = limiter_of(search_alg)
    return limiter is not None and not limiter._limit_concurrency


def free_place(search_alg: SearchAlgorithm, trial_id: str) -> None:
    """Make a limiter stop counting a trial. A batch keeps it, since that waits for all of its results."""
    limiter = limiter_of(search_alg)
    if limiter and not limiter.batch and trial_id in limiter.live_trials:
        limiter.live_trials.remove(trial_id)
        limiter.num_unfinished_live_trials -= 1


def take_place(search_alg: SearchAlgorithm, trial_id: str) -> None:
    """Make a limiter count a trial, without which it does not pass on its end."""
    limiter = limiter_of(search_alg)
    if limiter and limiter._limit_concurrency and trial_id not in limiter.live_trials:
        limiter.live_trials.add(trial_id)
        limiter.num_unfinished_live_trials += 1


def innermost(search_alg: SearchAlgorithm) -> Any:
    """Return the searcher without the wrappers that limit or repeat it, or else the grid."""
    return list(_layers(search_alg))[-1]


def takes_late_results(search_alg: SearchGenerator) -> bool:
    """Tell whether results may follow a trial's end. BOHB would count the trial as running for ever."""
    from ray.tune.search.bohb import TuneBOHB  # only now: it imports its library, if that is installed

    return not any(isinstance(layer, TuneBOHB) for layer in _layers(search_alg))


def concurrency_of(search_alg: SearchAlgorithm) -> int | None:
    limited = limiter_of(search_alg) if suggests(search_alg) else search_alg
    return getattr(limited, "max_concurrent", None) or None


def set_concurrency(search_alg: SearchAlgorithm, limit: int, live: set[str]) -> None:
    """Limit how many trials run at once. A new limiter counts the `live` trials as running."""
    if not suggests(search_alg):
        search_alg.max_concurrent = limit
    elif limiter := limiter_of(search_alg):
        limiter.max_concurrent = limit
        limiter._set_searcher_max_concurrency()
    else:
        search_alg.searcher = limiter = ConcurrencyLimiter(search_alg.searcher, limit)
        limiter.live_trials = set(live)
        limiter.num_unfinished_live_trials = len(live)


def count_trials(search_alg: SearchAlgorithm, param_space: dict[str, object], num_samples: int) -> int:
    """Return how many trials the search makes of this space in all."""
    if num_samples == -1:
        return sys.maxsize
    if suggests(search_alg):
        return num_samples
    spec = {"config": param_space, "num_samples": num_samples}
    return int(_count_variants(spec, copy.deepcopy(search_alg._points_to_evaluate)))


def next_variant(grid: BasicVariantGenerator, wanted: bool) -> Trial | None:
    """Move the grid on by one. Building a `Trial` is slow, so it is done only where it is wanted."""
    iterator = grid._iterators[-1]

    def count(resolved_vars: object, spec: object) -> None:
        iterator.counter += 1

    with patched(iterator, "create_trial", lambda create: create if wanted else count):
        return next(iterator, None)


def variants_made(grid: BasicVariantGenerator) -> int:
    return int(grid._iterators[-1].counter)


def spec_of(search_alg: SearchAlgorithm) -> dict[str, Any] | None:
    """Return the spec from which a search makes its trials, or None if Tune has restored it without one."""
    if suggests(search_alg):
        return dict(search_alg._experiment.spec) if search_alg._experiment else None
    return dict(search_alg._iterators[0].unresolved_spec) if search_alg._iterators else None


def with_state_of(restored: Any, given: Any) -> Any:
    """Return a searcher or scheduler that the script holds, with the state of its restored copy."""
    if given is restored or type(given).__name__ != type(restored).__name__:
        return restored
    inner = vars(given).get("searcher")
    given.__dict__ = vars(restored)  # shared, since the state may refer to the copy
    if inner is not None:
        given.searcher = with_state_of(given.searcher, inner)
    return given


def count_as_live(grid: BasicVariantGenerator, trial_ids: set[str]) -> None:
    grid._live_trials = trial_ids


def set_searcher(search_alg: SearchGenerator, searcher: object, suggested: int) -> None:
    """Put a searcher in place that has made this many suggestions."""
    search_alg.searcher = searcher
    search_alg._counter = suggested


def suggestions_of(search_alg: SearchGenerator) -> int:
    return int(search_alg._counter)


def keys_read_by_optuna(search_alg: SearchAlgorithm) -> list[str]:
    """Return the keys of a result that the searcher reads, if it is Optuna's and repeats itself.

    That rules out subclasses, a space that is a function, a database, and samplers that we have not checked.
    """
    searcher: Any = getattr(search_alg, "searcher", None)
    if type(searcher) is ConcurrencyLimiter:
        searcher = searcher.searcher
    if f"{type(searcher).__module__}.{type(searcher).__name__}" != _OPTUNA:
        return []

    optuna = sys.modules["optuna"]
    members = vars(searcher)
    study = members.get("_ot_study")
    repeats = (
        type(getattr(study, "sampler", None)) in (optuna.samplers.TPESampler, optuna.samplers.RandomSampler)
        and type(getattr(study, "_storage", None)) is optuna.storages.InMemoryStorage
        and isinstance(members.get("_space"), dict)
    )
    if not repeats:
        return []
    metric: Any = members.get("_metric")
    return ["training_iteration", *(metric if isinstance(metric, list) else [metric])]


def load_saved(search_alg: SearchAlgorithm, folder: str) -> dict[str, Any]:
    """Take over the search that Tune saved in a local folder, and return its experiment's spec."""
    if suggests(search_alg):
        search_alg.restore_from_dir(folder)
        return dict(search_alg._experiment.spec)
    saved = BasicVariantGenerator()
    saved.restore_from_dir(folder)
    search_alg._uuid_prefix = saved._uuid_prefix
    search_alg.max_concurrent = saved.max_concurrent
    return dict(saved._iterators[0].unresolved_spec)


def skip_configuring(algorithm: object) -> None:
    """Spare a searcher or a scheduler being told the metric and the space again, which `tune.run` refuses."""

    def accept(*args: object, **spec: object) -> bool:
        delattr(algorithm, "set_search_properties")
        return True

    patch(algorithm, "set_search_properties", lambda _: accept)
