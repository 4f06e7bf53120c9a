"""What the driver and a trial's actor tell each other about the state of a trainable."""

from dataclasses import dataclass
from typing import Literal

from tune_resume._ray.hook import ClusterKV

Boundary = Literal["first", "ranked", "extra", "asked"]
"""Why a function has halted between two passes: at its first, to save, or because Tune has asked it to."""

BOUNDARY = "_tune_resume_boundary"  # the key of a `Boundary` in a result that Tune does not log

STOPPING = "stopping"  # the topic that is marked when the whole run is to stop

# What a failure of ours costs the user, for `contained`.
NOT_SAVED = "Checkpoints hold only what the trainable saves, so a resume is not exact"
NOT_RESTORED = "A trainable has only what it loads itself, so the resume is not exact"


@dataclass(frozen=True)
class Options:
    """The settings of one attempt, or of the trial step that comes before a resume under another Ray.

    Attributes:
        is_on: Whether the state is carried at all.
        code: Changes when the source that the attempt runs does.
        starts: The folder within the experiment where trials keep the generators of their set-up.
        launch: Tells this experiment from every other.
        every_s: The seconds between the saves of a `resumable` loop.
        takes_boundaries: Whether the driver can tell a halt between two passes from a result.
    """

    kv: ClusterKV
    is_on: bool
    code: str
    starts: str
    launch: str
    is_resume: bool
    every_s: float | None
    takes_boundaries: bool


def decision_topic(folder: str) -> str:
    """Return the topic that says "stop" or "pause", and the iteration, before a trial's last save."""
    return f"decision/{folder}"


def checkpoint_topic(folder: str) -> str:
    """Return the topic with the checkpoint that a class will be given, once its set-up has run."""
    return f"checkpoint/{folder}"
