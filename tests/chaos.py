"""Kill whole experiments at seeded random instants, and compare them with an uninterrupted plain run.

python -m tests.chaos [--kills 208] [--seed 0] [--only NAME ...] [--no-plain]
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

from tests import contained, s3
from tests.counting import steps, trial_folders
from tests.isolation import isolated
from tests.lab import PROJECTS, Lab, json_lines, wait_for

PROGRAMS = PROJECTS / "chaos"

KILLS_PER_EXPERIMENT = 8
PLAIN_KILLS = 2


@dataclass(frozen=True)
class Scenario:
    """What is known of an experiment that tests/projects/chaos/experiment.py builds."""

    steps: int  # about how many the whole experiment runs
    share: int = 2  # of the kills
    compared: tuple = ("training_iteration", "value", "done")
    on_s3: bool = False
    has_plain_sample: bool = True


SCENARIOS = {
    "function, grid": Scenario(100),
    "class, random": Scenario(96),
    "Optuna": Scenario(56),
    "ASHA": Scenario(76),
    "PBT": Scenario(60),
    "PyTorch": Scenario(40, compared=("training_iteration", "weights", "done")),
    "PPO": Scenario(
        30,
        share=1,
        compared=("training_iteration", "num_env_steps_sampled_lifetime", "weights", "done"),
    ),
    "S3": Scenario(48, on_s3=True, has_plain_sample=False),
}
NEVER_STARTED = 3  # an exit code of resume.py


class Experiment:
    def __init__(self, root, title, bucket, ours):
        self.lab, self.title, self.bucket, self.ours = Lab(root), title, bucket, ours
        self.name, self.scenario = self.lab.root.name, SCENARIOS[title]
        if self.scenario.on_s3:
            self.lab.env |= {
                **bucket.env,
                "RESULTS": bucket.uri(self.name),
                "EXP": bucket.uri(f"{self.name}/exp"),
            }
        self.lab.copy("counting.py")

    def start(self, resume):
        if resume and self.ours:
            return self.lab.start(PROGRAMS / "resume.py", cwd=self.lab.empty)
        action = "plain-resume" if resume else "recorded" if self.ours else "witnessed"
        return self.lab.start(PROGRAMS / "experiment.py", action, self.title, *self.scenario.compared)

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
    parser.add_argument("--kills", type=int, default=208)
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

            def run(ours, kills, name=name, rng=rng):
                experiment = Experiment(f"{root}/run{next(numbers)}", name, bucket, ours)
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
                    if warnings := contained.take_unexpected():
                        outcome = "\n".join(warnings)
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
