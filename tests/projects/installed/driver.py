"""What the programs of the tests have in common. Importing it imports neither Ray nor tune_resume."""

import json
import os
from pathlib import Path

LAB, RESULTS, EXP = Path(os.environ["LAB"]), Path(os.environ["RESULTS"]), os.environ["EXP"]


def answer(value):
    """Hand a value to the test, which reads it as `job.answer`."""
    print("\nANSWER " + json.dumps(value, default=str), flush=True)


def start(**options):
    """Start a Ray with two CPUs, or join the shared one if the test has asked for that."""
    import ray

    own = {} if "RAY_ADDRESS" in os.environ else {"num_cpus": 2, "include_dashboard": False}
    ray.init(**own | options)


def summary(results):
    return [
        {
            "id": r.metrics.get("trial_id"),
            "config": r.config,
            "value": r.metrics.get("value"),
            "iteration": r.metrics.get("training_iteration"),
            "error": r.error and str(r.error),
            "checkpoint": r.checkpoint and r.checkpoint.path,
        }
        for r in results
    ]


def refusal(call, *args, **kwargs):
    """The class and the text of the `ResumeError` that the call must raise."""
    from tune_resume import ResumeError

    try:
        call(*args, **kwargs)
    except ResumeError as error:
        return f"{type(error).__name__}: {error}"
    raise AssertionError("it was not refused")
