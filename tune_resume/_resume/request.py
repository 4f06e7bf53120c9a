"""What the caller of `safe_restore` asked for."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from tune_resume._plan.plan import Choices
from tune_resume._record.folder import Folder
from tune_resume._resume.changes import Changes

if TYPE_CHECKING:
    from tune_resume.registry import ResumeRegistry

Code = Literal["recorded", "current"]


@dataclass(frozen=True)
class Request:
    experiment: Folder
    choices: Choices
    changes: Changes
    code: Code
    registry: ResumeRegistry | None
    passed: dict[str, Any]  # trainable and param_space: they win over the record
    spare: dict[str, Any] = field(default_factory=dict)  # used only for what could not be recorded
