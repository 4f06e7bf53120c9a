"""What `tune-resume run` asks of the experiments in its script, and what it hears of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tune_resume._run.session import Session


@dataclass
class Command:
    """The command of a script that runs under plain Python, which asks nothing. `_script` has the other."""

    options: Any = field(default_factory=dict)  # of the callback; they win over the script's and the record's
    is_strict: bool = False

    def began(self, session: Session) -> None:
        """Hear that an attempt is recorded and about to run."""

    def reported(self, session: Session) -> None:
        """Hear of a result."""

    def reached(self, trial_id: str, place: int | str) -> None:
        """Hear that a trial has saved at an iteration, or has ended with a status."""

    def ended(self, session: Session) -> None:
        """Hear that an attempt is over."""


# Global, as is the process that the command has started.
current = Command()
