"""The arguments that the user gave to Tune. Each field of `RunArguments` is a pickle in the record."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import SearchAlgorithm

from tune_resume._common.nested import from_known_fields
from tune_resume._ray.search import RandomState
from tune_resume._search.stopping import StopRule

Trainable = str | type | Callable[..., object]


@dataclass(frozen=True)
class Settings:
    """The plain arguments of `tune.run`, under its names and with its defaults. Stored as a dict."""

    metric: str | None = None
    mode: str | None = None
    num_samples: int = 1
    time_budget_s: float | datetime.timedelta | None = None
    max_concurrent_trials: int | None = None  # only if a resume has changed it: the search holds the launch's
    resources_per_trial: object = None
    checkpoint_config: object = None
    sync_config: object = None
    max_failures: int = 0
    fail_fast: bool | str = False
    reuse_actors: bool = False
    restore: str | None = None
    trial_name_creator: Callable[..., str] | None = None
    trial_dirname_creator: Callable[..., str] | None = None
    export_formats: Sequence[str] | None = None
    verbose: int | None = None
    log_to_file: bool | str | Sequence[str] = False
    progress_reporter: object = None


@dataclass(frozen=True)
class RunArguments:
    """The arguments that are needed to call `tune.run` again."""

    trainable: Trainable
    param_space: dict[str, object]
    searcher: SearchAlgorithm
    settings: Settings
    scheduler: TrialScheduler = field(default_factory=FIFOScheduler)
    stop: StopRule | None = None
    random: RandomState | None = None  # of the driver's generators at the launch
    tuner: bytes | None = None  # tuner.pkl, which holds the callbacks as they were before their `setup`
    callbacks: Sequence[tune.Callback] | None = None  # where there is no `tuner`, or a resume replaced them
    config: dict[str, object] = field(default_factory=dict)  # the overrides of all resumes so far
    resources: object = None  # what a resume has made each trial reserve

    @classmethod
    def of(cls, parts: Mapping[str, Any]) -> "RunArguments":
        """Build the arguments from the values that the record holds."""
        return from_known_fields(cls, {**parts, "settings": from_known_fields(Settings, parts["settings"])})
