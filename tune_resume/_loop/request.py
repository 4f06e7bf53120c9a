"""What the caller of `resume_or_build` asked for."""

import os
from dataclasses import dataclass

from tune_resume._plan.going_back import RewindRequest
from tune_resume._record.attempt import Options
from tune_resume._record.folder import Folder
from tune_resume._rllib.hints import Algorithm, AlgorithmConfig
from tune_resume._run.signals.handlers import Handlers
from tune_resume._worker.bundle import Bundle


@dataclass(frozen=True)
class LoopRequest:
    """The arguments of `resume_or_build`, once they are checked."""

    config: AlgorithmConfig
    cls: type[Algorithm]
    folder: Folder
    options: Options
    bundle: Bundle
    is_strict: bool
    handlers: Handlers
    checkpoint_frequency: int
    num_to_keep: int | None
    metric: str | None
    mode: str | None
    going_back: RewindRequest
    start_from: str | os.PathLike[str] | None
    allow_other_ray: bool

    @property
    def carries_state(self) -> bool:
        """Whether checkpoints hold more than RLlib saves."""
        return self.options["state"] != "off"
