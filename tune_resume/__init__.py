"""Resume Ray Tune and RLlib experiments from their path alone.

Add `RegistryCallback()` to the callbacks at launch, and call `safe_restore(path).fit()` to resume. The
reference in the manual is built from the docstrings of the names in `__all__`.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from tune_resume._common.garbage import collected_rarely
from tune_resume._common.messages import show_messages
from tune_resume.errors import (
    DamagedRecord,
    ExperimentInUse,
    ExperimentNotFound,
    IncompatibleRecord,
    InvalidMetric,
    MissingRegistration,
    ResumeError,
    UnsupportedRay,
)

if TYPE_CHECKING:
    from tune_resume.callback import RegistryCallback
    from tune_resume.checking import check
    from tune_resume.exporting import export_agent
    from tune_resume.forking import fork
    from tune_resume.handles import artifact, lazy
    from tune_resume.loading import load_agent, load_algorithm, load_policy, policy_ids
    from tune_resume.loop import resume_or_build
    from tune_resume.passes import resumable
    from tune_resume.registry import ResumeRegistry
    from tune_resume.requeue import resume_or_start
    from tune_resume.restore import safe_restore
    from tune_resume.tables import history
    from tune_resume.warm import warm_start

__all__ = [
    "DamagedRecord",
    "ExperimentInUse",
    "ExperimentNotFound",
    "IncompatibleRecord",
    "InvalidMetric",
    "MissingRegistration",
    "RegistryCallback",
    "ResumeError",
    "ResumeRegistry",
    "UnsupportedRay",
    "artifact",
    "check",
    "export_agent",
    "fork",
    "history",
    "lazy",
    "load_agent",
    "load_algorithm",
    "load_policy",
    "policy_ids",
    "resumable",
    "resume_or_build",
    "resume_or_start",
    "safe_restore",
    "warm_start",
]

# Imported at first use: Ray takes seconds to import, and the command and most workers need none of it.
_MODULE_OF = {
    "RegistryCallback": "callback",
    "ResumeRegistry": "registry",
    "artifact": "handles",
    "check": "checking",
    "export_agent": "exporting",
    "fork": "forking",
    "history": "tables",
    "lazy": "handles",
    "load_agent": "loading",
    "load_algorithm": "loading",
    "load_policy": "loading",
    "policy_ids": "loading",
    "resumable": "passes",
    "resume_or_build": "loop",
    "resume_or_start": "requeue",
    "safe_restore": "restore",
    "warm_start": "warm",
}

show_messages()


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        with collected_rarely():
            module = importlib.import_module(f"{__name__}.{_MODULE_OF[name]}")
            return getattr(module, name)
    except (ImportError, AttributeError) as error:
        from tune_resume._ray.contract import explained

        refusal = explained(error)
        if not isinstance(refusal, UnsupportedRay):
            raise

    def refuse(*args: object, **options: object) -> None:  # a script that only imports it must still launch
        raise refusal

    return refuse


def __dir__() -> list[str]:
    return __all__
