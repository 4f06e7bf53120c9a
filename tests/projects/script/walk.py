"""Random walks that know nothing of tune_resume. A step that has a file in the lab waits there.

"hold-SEED-STEP" holds the step for as long as it exists. "hang-SEED-STEP" hangs it for good, once.
"""

import json
import os
import random
import tempfile
import time
from pathlib import Path

from ray import train, tune

api = tune if hasattr(tune, "RunConfig") else train  # Ray 2.8 has these in ray.train
LAB = Path(os.environ["LAB"])


def note(name, value):
    with open(LAB / f"{name}.jsonl", "a") as file:
        print(json.dumps(value), file=file)


def wait_for_ever():
    time.sleep(10**6)


def walk(config):
    """Its checkpoints lack the generator, so only our state makes it go on as it would have."""
    seed = config["seed"]
    random.seed(seed)
    state = {"step": 0, "value": 0.0}
    if checkpoint := api.get_checkpoint():
        state = json.loads(Path(checkpoint.path, "state").read_text())
    for step in range(state["step"] + 1, config["steps"] + 1):
        note("steps", {"x": seed, "step": step})
        while (LAB / f"hold-{seed}-{step}").exists():
            time.sleep(0.01)
        if (hang := LAB / f"hang-{seed}-{step}").exists():
            if not hang.read_text():
                hang.unlink()
            wait_for_ever()
        if (LAB / f"fail-{seed}-{step}").exists():
            raise ValueError("a bug")
        state = {"step": step, "value": state["value"] + random.random()}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state").write_text(json.dumps(state))
            is_due = step % config.get("every", 1) == 0
            api.report(dict(state), checkpoint=api.Checkpoint.from_directory(folder) if is_due else None)
