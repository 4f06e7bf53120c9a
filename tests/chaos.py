"""Kill whole experiments at seeded random instants, and compare them with an uninterrupted plain run.

python -m tests.chaos [--kills 105] [--seed 0] [--only NAME ...] [--no-plain]
"""

import argparse
import collections
import contextlib
import itertools
import random
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass

from tests import s3
from tests.counting import PROJECT, script, steps, trial_folders
from tests.isolation import isolated
from tests.lab import Lab, json_lines, wait_for

KILLS_PER_EXPERIMENT = 8
PLAIN_KILLS = 2


@dataclass(frozen=True)
class Scenario:
    arguments: str  # trainable, param_space and the rest of `tuner`'s
    steps: int  # about how many the whole experiment runs
    share: int = 2  # of the kills
    compared: tuple = ("training_iteration", "value", "done")
    setup: str = ""
    on_s3: bool = False
    has_plain_sample: bool = True


def grid(*xs, **more):
    return f"{{'x': tune.grid_search({list(xs)}), 'pause': 0.02, **{more}}}"


PPO = """
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback

class Log(RLlibCallback):
    def on_train_result(self, *, result, **info):
        result.update(work({}, result["training_iteration"], 0))

config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0).callbacks(Log)
config.training(train_batch_size_per_learner=64, minibatch_size=64, num_epochs=1)
"""
SCENARIOS = {
    "function, grid": Scenario(f"count, {grid(1, 2, 3, 4, steps=25)}, checkpoints={{'num_to_keep': 1}}", 100),
    "class, random": Scenario(
        "Counter, {'x': tune.randint(1, 1000), 'pause': 0.02}, stop=24, num_samples=4, max_concurrent_trials=2, "
        "checkpoints={'checkpoint_frequency': 3}",
        96,
        setup="import numpy; numpy.random.seed(0)",
    ),
    "Optuna": Scenario(
        "count, {'x': tune.uniform(0, 1), 'steps': 4, 'pause': 0.02}, num_samples=14, max_concurrent_trials=1, "
        "search_alg=OptunaSearch(seed=0)",
        56,
        setup="from ray.tune.search.optuna import OptunaSearch",
    ),
    "ASHA": Scenario(
        f"count, {grid(5, 9, 1, 7, 10, 2, 11, 3)}, max_concurrent_trials=1, "
        "scheduler=tune.schedulers.ASHAScheduler(max_t=16, grace_period=2, reduction_factor=2)",
        76,
    ),
    "PBT": Scenario(
        f"Counter, {grid(1, 5)}, stop=30, scheduler=tune.schedulers.PopulationBasedTraining('training_iteration', "
        "perturbation_interval=3, quantile_fraction=0.5, synch=True, custom_explore_fn=lambda c: {**c, 'x': c['x'] + 1})",
        60,
    ),
    "PPO": Scenario(
        "'PPO', config, stop=30, checkpoints={'checkpoint_frequency': 1}",
        30,
        share=1,
        compared=("training_iteration", "num_env_steps_sampled_lifetime", "done"),  # its weights are random
        setup=PPO,
        has_plain_sample=False,
    ),
    "S3": Scenario(
        f"count, {grid(1, 2, 3, steps=16)}, checkpoints={{'num_to_keep': 2}}",
        48,
        on_s3=True,
        has_plain_sample=False,
    ),
}

# The reference has its rows from a callback, because under PBT even an uninterrupted plain run loses some.
LAUNCH = """
class Witness(tune.Callback):
    def on_trial_result(self, trial, result, **info):
        with open(Path(os.environ["LAB"], f"witness-{{trial.trial_id}}"), "a") as file:
            print(json.dumps({{key: result[key] for key in {compared}}}, default=int), file=file)

built = tuner({arguments}, callbacks={callbacks}, reuse_actors=True)
"""
PLAIN_RESUME = """
def restore(trainable, space, **ignored):
    return tune.Tuner.restore(EXP, trainable, param_space=space, resume_errored=True)

built = restore({arguments})
"""
OUR_RESUME = """
try:
    built = safe_restore(EXP)
except ResumeError as error:
    if "Launch it again" not in str(error):
        raise
    raise SystemExit(3)
"""
FIT = """
start()
print("READY", flush=True)
answer([[r.config.get("x"), r.metrics.get("training_iteration"), bool(r.error)] for r in built.fit()])
"""
NEVER_STARTED = 3


class Experiment:
    def __init__(self, root, scenario, bucket, ours):
        self.lab, self.scenario, self.bucket, self.ours = Lab(root), scenario, bucket, ours
        self.name = self.lab.root.name
        if scenario.on_s3:
            self.lab.env |= {
                **bucket.env,
                "RESULTS": bucket.uri(self.name),
                "EXP": bucket.uri(f"{self.name}/exp"),
            }
        self.lab.write("counting.py", PROJECT)

    def start(self, resume):
        imports, arguments = "from counting import *\n" + self.scenario.setup, self.scenario.arguments
        if resume and self.ours:
            return self.lab.start(script(OUR_RESUME + FIT), cwd=self.lab.empty)
        callbacks = "[RegistryCallback()]" if self.ours else "[Witness()]"
        code = (PLAIN_RESUME if resume else LAUNCH).format(
            arguments=arguments, callbacks=callbacks, compared=self.scenario.compared
        )
        return self.lab.start(script(code + FIT, imports))

    def run(self, kills, rng):
        """The outcome, and how many of the kills came before the end."""
        done, resume = 0, False
        while True:
            job = self.start(resume)
            if done < kills and self.wait_for_the_instant(job, rng, kills):
                job.kill()
                done, resume = done + 1, True
                continue
            job.finish(expect=None)
            if job.process.returncode != NEVER_STARTED:
                return self.outcome(job, is_reference=not kills), done
            resume = False  # killed before anything was recorded, which a resume says

    def wait_for_the_instant(self, job, rng, kills):
        def until(condition):
            wait_for(lambda: job.process.poll() is not None or condition())

        until(lambda: "READY" in job.output)
        if self.ours and rng.random() < 0.25:  # while it records or repairs
            time.sleep(rng.expovariate(1 / 0.25))
        else:
            target = len(steps(self.lab)) + rng.randint(1, max(2, 3 * self.scenario.steps // (2 * kills + 1)))
            until(lambda: len(steps(self.lab)) >= target)
            time.sleep(rng.uniform(0, 0.06))
        return job.process.poll() is None and "ANSWER" not in job.output

    def outcome(self, job, is_reference):
        if job.process.returncode:
            return f"exit code {job.process.returncode}"
        folder = self.lab.experiment
        if self.scenario.on_s3:
            self.bucket.download(f"{self.name}/exp", folder)
        logs = [trial / "result.json" for trial in trial_folders(folder)]
        histories = map(json_lines, self.lab.root.glob("witness-*") if is_reference else logs)
        return sorted(job.answer, key=str), sorted(
            [[row[k] for k in self.scenario.compared] for row in h] for h in histories
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=104)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--no-plain", action="store_true")
    options = parser.parse_args()
    root, numbers, lost = tempfile.mkdtemp(prefix="chaos"), itertools.count(), 0
    shares = sum(SCENARIOS[name].share for name in options.only)
    print(
        "| Experiment | Resumed by | Kills | Experiments | Same as uninterrupted | Steps run again per kill |"
    )
    print("|---|---|---|---|---|---|", flush=True)
    with isolated(), s3.bucket() as bucket:
        for name in options.only:
            scenario, rng = SCENARIOS[name], random.Random(f"{options.seed} {name}")

            def run(ours, kills, scenario=scenario, rng=rng):
                experiment = Experiment(f"{root}/run{next(numbers)}", scenario, bucket, ours)
                with contextlib.closing(experiment.lab):
                    return *experiment.run(kills, rng), experiment.lab

            reference, _, lab = run(False, 0)
            assert not isinstance(reference, str), lab.jobs[-1].output
            needed = len(steps(lab))
            samples = {True: -(-options.kills * scenario.share // shares)}
            samples |= {False: PLAIN_KILLS} if scenario.has_plain_sample and not options.no_plain else {}
            for ours, wanted in samples.items():
                total = collections.Counter()
                while total["kills"] < wanted:
                    outcome, kills, lab = run(ours, min(KILLS_PER_EXPERIMENT, wanted - total["kills"]))
                    total.update(
                        kills=kills, runs=1, same=int(outcome == reference), again=len(steps(lab)) - needed
                    )
                    if ours and outcome != reference:
                        lost += 1
                        print(f"{lab.root} differs:\n{outcome}\n{reference}", file=sys.stderr, flush=True)
                cells = (
                    name,
                    "tune_resume" if ours else "plain Ray",
                    total["kills"],
                    total["runs"],
                    total["same"],
                )
                print(
                    "|", " | ".join(map(str, cells)), f"| {total['again'] / total['kills']:.1f} |", flush=True
                )
    if not lost:
        shutil.rmtree(root)
    return bool(lost)


if __name__ == "__main__":
    sys.exit(main())
