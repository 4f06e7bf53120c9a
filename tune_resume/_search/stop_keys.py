"""This module finds the keys of a stopping rule that no result has, on which Tune would run for ever."""

import difflib
import logging
from collections.abc import Callable, Collection

from ray.tune.schedulers import FIFOScheduler
from ray.tune.trainable import FunctionTrainable
from ray.tune.utils import flatten_dict

from tune_resume._common.ray_metrics import COUNTERS
from tune_resume._ray import stoppers
from tune_resume._ray.controller import Controller
from tune_resume._ray.protocols import Trial
from tune_resume._record.folder import Folder
from tune_resume._search.state import SearchState
from tune_resume.errors import ResumeError, did_you_mean

logger = logging.getLogger(__name__)


class StopKeys:
    """Stops the run over a near miss of one of Tune's own keys. Others may come later, and get a warning."""

    def __init__(
        self, controller: Controller, search: SearchState, folder: Folder, stop: Callable[[ResumeError], None]
    ) -> None:
        self._controller = controller
        self._search = search
        self._folder = folder
        self._stop = stop
        self._warned: set[str] = set()

    def check(self, trial: Trial, result: dict[str, object]) -> None:
        """Compare a trial's rule with its first result."""
        rule = trial.stopping_criterion
        reported = (flatten_dict(result) | {"trial_id": 0}).keys()
        can_end = bool(result.get("done") or reported & rule.keys()) or self._can_end_otherwise(trial)
        for key in rule:
            if key in reported or not isinstance(key, str):
                continue
            near = difflib.get_close_matches(key.lower(), COUNTERS, n=1, cutoff=0.87)
            if near and key not in COUNTERS and not can_end:
                fixed = {near[0] if name == key else name: limit for name, limit in rule.items()}
                typo = ResumeError(
                    f"The stopping rule has the key {key!r}, which no result has, "
                    f"so trials would never stop. Did you mean {near[0]!r}?\n"
                    f"Go on with safe_restore({self._folder.as_arguments}, stop={fixed!r})."
                )
                self._stop(typo)
                # Ray 2.8 would fail the trial over it.
                trial.stopping_criterion = dict(trial.stopping_criterion)
                del trial.stopping_criterion[key]
            elif key not in self._warned:
                self._warned.add(key)
                logger.warning(
                    "The stopping rule has the key %r, which the first result lacks.%s If it never comes, "
                    "trials never stop.",
                    key,
                    _near_matches(key, reported),
                )

    def _can_end_otherwise(self, trial: Trial) -> bool:
        stopper = self._controller.stopper
        return (
            issubclass(trial.get_trainable_cls(), FunctionTrainable)
            or type(self._search.scheduler_proxy.scheduler) is not FIFOScheduler
            or bool(stoppers.rules_in(stopper))
            or stoppers.budget_left_s(stopper) is not None
        )


def _near_matches(key: str, reported: Collection[str]) -> str:
    """Suggest other keys, also by their last parts: RLlib has renamed keys and moved them into groups."""
    keys = [name for name in reported if not name.startswith("config/")]
    shortest: dict[str, str] = {}  # by its last part
    for name in sorted(keys, key=len):
        shortest.setdefault(name.rpartition("/")[2], name)
    tails = difflib.get_close_matches(key.rpartition("/")[2], shortest, n=2, cutoff=0.7)
    by_tail = [shortest[tail] for tail in tails]
    return f" Did you mean {' or '.join(map(repr, by_tail))}?" if by_tail else did_you_mean(key, keys)
