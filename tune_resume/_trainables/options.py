"""What the driver and a trial's actor tell each other about the state of a trainable."""

from dataclasses import dataclass
from typing import Literal

from tune_resume._ray.hook import ClusterKV

Boundary = Literal["first", "ranked", "extra", "asked"]
"""Why a function has halted between two passes: at its first, to save, or because Tune has asked it to."""

BOUNDARY = "_tune_resume_boundary"  # the key of one in a result that is no row

STOPPING = "stopping"  # the topic that is marked when the whole run is to stop


@dataclass(frozen=True)
class Options:
    """The settings of one attempt, or of the trial step that comes before a resume under another Ray.

    Attributes:
        code: Changes when the source that the attempt runs does.
        starts: The folder within the experiment where trials keep the generators of their set-up.
        launch: Tells this experiment from every other.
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
