"""Save Optuna's searcher in time that does not grow with its trials.

Its pickle holds every trial. So that is made only now and then, and the snapshots in between list the calls
since, which a resume makes again. Only samplers are taken whose draws follow from their own state.
"""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ray.tune.search import SearchAlgorithm, Searcher
from ray.tune.utils import flatten_dict

from tune_resume._common.progress import counted
from tune_resume._ray import search
from tune_resume._ray.patches import around, patch
from tune_resume._ray.protocols import Trial

logger = logging.getLogger(__name__)

TRIALS_PER_SUGGESTION = 100  # a whole pickle for each hundredth of the trials costs what 100 trials do

Call = tuple[str, str, dict[str, Any]]  # the method, the trial's id, and its arguments or what it suggested


class SearcherCalls:
    """The calls of a search's searcher since its last whole pickle, which has the digest `base`."""

    def __init__(self, search_alg: SearchAlgorithm) -> None:
        self._search = search_alg
        self.base = ""
        self.calls: list[Call] = []
        self._suggestions = 0
        self._keys = search.keys_read_by_optuna(search_alg)
        if self._keys:
            for method in ("on_trial_result", "on_trial_complete"):
                patch(search_alg, method, around(partial(self._tell, method)))

    @property
    def needs_base(self) -> bool:
        """Whether the searcher is large enough for its calls to be listed, and a whole pickle is due."""
        if not self._keys:
            return False
        most = search.suggestions_of(self._search) // TRIALS_PER_SUGGESTION
        return most >= 2 and (not self.base or self._suggestions >= most)

    def start_from(self, base: str) -> None:
        """List the calls from here on. With an empty `base`, none are listed until the next whole pickle."""
        self.base = base
        self.calls = []
        self._suggestions = 0

    def note_suggestion(self, trial: Trial) -> None:
        if self.base:
            self.calls.append(("suggest", trial.trial_id, _comparable(trial.evaluated_params)))
            self._suggestions += 1

    def _tell(
        self, method: str, tell: Callable[..., None], trial_id: str, result: Any = None, **more: object
    ) -> None:
        if self.base:
            read = result and {key: result[key] for key in self._keys if key in result}
            self.calls.append((method, trial_id, {"result": read, **more}))
        tell(trial_id, result, **more)


def make_again(searcher: Searcher, calls: list[Call]) -> None:
    """Bring a searcher from its whole pickle to where it was after the `calls`."""
    differing = 0
    for method, trial_id, values in counted("Bringing the searcher up to date", calls):
        if method == "suggest":
            differing += _comparable(flatten_dict(searcher.suggest(trial_id) or {})) != values
        else:
            getattr(searcher, method)(trial_id, **values)
    if differing:
        logger.warning(
            "The searcher does not repeat %s of its last suggestions, as when Optuna's version has changed. "
            "It takes those trials' results for those of other values.",
            differing,
        )


def _comparable(suggested: Mapping[str, object]) -> dict[str, Any]:
    return {key: value for key, value in suggested.items() if type(value) in (int, float, str, bool)}
