"""The refusal of a resume for what does not load under this Ray."""

from collections.abc import Iterable

import ray

from tune_resume._common.wording import listed
from tune_resume.errors import IncompatibleRecord


def refuse_over(faults: Iterable[str], recorded: str) -> None:
    """Raise if there is any fault. `recorded` is the version of Ray that wrote what has them."""
    if distinct := list(dict.fromkeys(faults)):
        text = f"The experiment does not carry over from Ray {recorded} to Ray {ray.__version__}:"
        raise IncompatibleRecord(
            f"{listed(text, distinct)}\n"
            f"Nothing has changed. Resume under that release: pip install 'ray[tune,rllib]=={recorded}'. "
            "If another package is the cause, `tune-resume requirements PATH` lists the recorded versions."
        )
