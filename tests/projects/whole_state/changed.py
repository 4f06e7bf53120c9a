"""Trains, and goes on with another config and then with other code. The argument is the API stack."""

import sys
from pathlib import Path

from cases import config_of
from runs import Looking, fit, look_at

from tune_resume import load_algorithm, safe_restore

from driver import EXP, answer, start

start()
stack, seen = sys.argv[1], {}
settings = {"callbacks": Looking, "kl_target": 100.0, "num_env_runners": 1, "num_envs_per_env_runner": 1}
if sys.argv[2] == "launch":
    seen["launched"] = fit("PPO", config_of(f"PPO {stack} remote", **settings), 3)[0].metrics["seen"]
    schedule = {"entropy_coeff" if stack == "new" else "entropy_coeff_schedule": [[0, 1.0], [1800, 0.0]]}
    changes = {"lr": 0.01, "num_env_runners": 0, **schedule}
    seen["rate"] = safe_restore(EXP, stop={"training_iteration": 4}, config=changes).fit()[0].metrics["seen"]
    changes = {"kl_coeff": 0.8, "env_config": {"prize": 5.0}}
    seen["env"] = safe_restore(EXP, stop={"training_iteration": 5}, config=changes).fit()[0].metrics["seen"]
    source = Path("worlds.py")
    source.write_text(source.read_text().replace('.get("prize", 1.0)', '.get("prize", 1.0) + 2'))
else:
    resumed = safe_restore(EXP, stop={"training_iteration": 6}, code="current")
    seen["code"] = resumed.fit()[0].metrics["seen"]
    seen["loaded"] = look_at(load_algorithm(EXP))
answer(seen)
