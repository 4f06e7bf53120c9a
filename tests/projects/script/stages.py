"""Experiments one after the other, with the time in their names. A stage that is done is skipped."""

import os
import time

from ray import tune
from walk import LAB, api, note, walk

note("drivers", os.getpid())
storage = os.path.join(os.environ["RESULTS"], str(time.time()) if os.getenv("DATED") else "")
first = tune.run(walk, config={"seed": 1, "steps": 2, "time": time.time()}, storage_path=storage, verbose=0)

for seed in (2, 3):
    if not (done := LAB / f"done-{seed}").exists():
        run_config = api.RunConfig(name=f"stage-{time.time()}", storage_path=storage, verbose=0)
        [result] = tune.Tuner(walk, param_space={"seed": seed, "steps": 3}, run_config=run_config).fit()
        done.write_text(str(result.metrics["value"]))

later = [float((LAB / f"done-{seed}").read_text()) for seed in (2, 3)]
note("after", [first.trials[0].last_result["value"], *later])
