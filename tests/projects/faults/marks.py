"""Trials report whether their actor began with the mark of a failure, across retries and resumes."""

import os
import sys
from pathlib import Path

from ray import train, tune
from ray.experimental import internal_kv

from tune_resume import RegistryCallback, safe_restore

from driver import EXP, LAB, RESULTS, start

api = tune if hasattr(tune, "RunConfig") else train  # Ray 2.8 has these in ray.train


class Marked(tune.Trainable):
    def step(self):
        fault = Path(os.environ["LAB"], f"fail-{self.iteration + 1}")
        if fault.exists():
            if fault.read_text() == "once":
                fault.unlink()
            raise ValueError("boom")
        keys = internal_kv._internal_kv_list(b"TuneRegistry:")
        return {
            "marked": any(key.endswith(f"/failed/{self._storage.trial_dir_name}".encode()) for key in keys)
        }

    def save_checkpoint(self, folder):
        return {"nothing": None}

    def load_checkpoint(self, state):
        pass


start()
(LAB / "fail-3").write_text("once")
(LAB / "fail-7").write_text("always")
run_config = api.RunConfig(
    name="exp",
    storage_path=str(RESULTS),
    stop={"training_iteration": 10},
    callbacks=[RegistryCallback()],
    checkpoint_config=api.CheckpointConfig(checkpoint_frequency=2),
    failure_config=api.FailureConfig(max_failures=1),
    verbose=0,
)
tune.Tuner(Marked, run_config=run_config).fit()
(LAB / "fail-7").unlink()
restore = safe_restore if sys.argv[1] == "ours" else tune.Tuner.restore
restore(EXP, Marked, resume_errored=True).fit()
