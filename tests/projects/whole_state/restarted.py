"""The only env runner dies in iteration 2, is down at that checkpoint, and is back before the next."""

import time

import ray
from cases import config_of
from runs import Looking, fit

from tune_resume import safe_restore

from driver import EXP, LAB, answer, start


class Killing(Looking):
    def on_train_result(self, *, algorithm, result, **_):
        group = algorithm.env_runner_group
        while not group.num_healthy_remote_workers():
            time.sleep(0.2)
            algorithm.restore_env_runners(group)
        super().on_train_result(algorithm=algorithm, result=result)
        if algorithm.iteration == 2 and not (LAB / "killed").exists():
            (LAB / "killed").touch()
            ray.kill(*group._worker_manager.actors().values(), no_restart=False)
            group._worker_manager.set_actor_state(1, healthy=False)


def back_to(iteration, **changes):
    results = safe_restore(EXP, checkpoint=iteration, **changes).fit()
    seen = results[0].metrics["seen"]
    return {"errors": len(results.errors), "again": {"before": seen["loaded"], "now": seen["now"]}, **seen}


start(num_cpus=8)
config = config_of(
    "PPO new remote", num_env_runners=1, callbacks=Killing, delay_between_env_runner_restarts_s=0
)
[result] = fit("PPO", config, stop=6)
[before] = [metrics["seen"] for _, metrics in result.best_checkpoints if metrics["training_iteration"] == 5]
seen = {"first": {"before": before["now"], "now": result.metrics["seen"]["now"]}}
seen["restarted"] = back_to(5)
seen["changed"] = back_to(5, config={"env_config": {"prize": 5.0}})
seen["down"] = back_to(2)
answer(seen)
