"""Ray Train runs of eight steps inside a trial. Their results have no counter to place them by.

Each waits at the gate "freeze" until the test has frozen Tune's driver, and may then take further steps.
"""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

from gates import LAB, wait_at
from ray import train, tune
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.tune.integration.ray_train import TuneReportCallback


class Case(NamedTuple):
    frozen_after: int | None = None  # steps
    killed_after: int | None = None
    loads: bool = True


CASES = {
    "ahead": [Case(3, 6)],
    "unheard": [Case(0, 2)],
    "early": [Case(1, 2)],
    "finished": [Case(6)],
    "guide": [Case(5, 5, loads=False)],
    "lost": [Case(5, 5)],
    "unnamed": [Case(3, 3)],
    "two_runs": [Case(), Case(1, 4)],
}


def take_steps(config):
    case, state = Case(*config["plan"]), {"step": 0, "loss": config["first"]}
    if case.loads and (checkpoint := train.get_checkpoint()):
        state = json.loads(Path(checkpoint.path, "state.json").read_text())
    for step in range(state["step"], 8):
        if step == case.frozen_after:
            wait_at("freeze", config["case"])
        if step == case.killed_after:
            wait_at("kill", config["case"])
        state = {"step": step + 1, "loss": state["loss"] * 7 % 101}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state.json").write_text(json.dumps(state))
            checkpoint = train.Checkpoint.from_directory(folder) if step % 2 else None
            train.report({"loss": state["loss"]}, checkpoint=checkpoint)


def boost(config):
    import boosting
    from ray.train.xgboost import RayTrainReportCallback

    checkpoint = train.get_checkpoint()
    model = checkpoint and RayTrainReportCallback.get_model(checkpoint)
    callbacks = [RayTrainReportCallback({"loss": "eval-rmse"}, frequency=3), boosting.Gate("boosted", 5)]
    boosting.boost(boosting.ROUNDS - (model.num_boosted_rounds() if model else 0), model, callbacks)


def fit(config):
    case, trial_id = config["case"], tune.get_context().get_trial_id()
    for number, plan in enumerate(CASES.get(case, [Case()]), 1):
        DataParallelTrainer(
            boost if case == "boosted" else take_steps,
            train_loop_config={"case": case, "plan": tuple(plan), "first": number},
            run_config=train.RunConfig(
                name=None if case == "unnamed" else f"{case}-{number}-{trial_id}",
                storage_path=config["storage"],
                checkpoint_config=train.CheckpointConfig(num_to_keep=1),
                callbacks=[TuneReportCallback()],
            ),
        ).fit()
    if case == "failed" and not (LAB / "at-failure-failed").exists():
        (LAB / "at-failure-failed").touch()
        raise ValueError("the evaluation has failed")
    wait_at("kill", case)
