"""Rehearse a resume: train briefly, go back to a checkpoint, resume from it, and compare the two runs."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray import tune

from tune_resume._checkpoints.state_files import Manifest, manifest_of
from tune_resume._common.tracebacks import COLOURS
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.summary import read_journal
from tune_resume._experiment.trial import TrialState
from tune_resume._plan.plan import Choices
from tune_resume._ray import contract, registry, resources, trainables, trials
from tune_resume._record.events import BY_ITSELF, Point, TrialRewound
from tune_resume._record.folder import Folder
from tune_resume._record.journal import JournalWriter
from tune_resume._record.lease import Lease
from tune_resume._record.record import Record
from tune_resume._results.repeats import repeats_of
from tune_resume._resume.callbacks import Callbacks
from tune_resume._resume.changes import Changes
from tune_resume._resume.checks import shortage
from tune_resume._resume.execution import Execution
from tune_resume._resume.preparation import prepare
from tune_resume._resume.request import Request
from tune_resume._resume.scratch_run import scratch_run
from tune_resume._rllib.internals import build_config
from tune_resume._run.signals.handlers import users_handlers
from tune_resume._worker.bundle import Bundle
from tune_resume.errors import ResumeError

STEPS_BEFORE = 2
STEPS_REPEATED = 2
# A function decides for itself when it saves. This is how long we wait for its first checkpoint.
MOST_STEPS = 1000
MOST_SECONDS = 30.0


@dataclass(frozen=True)
class Outcome:
    """What a rehearsal has found. `exact` is None if no step was compared."""

    exact: bool | None = None
    passed: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    difference: str | None = None
    not_carried: tuple[str, ...] = ()


def rehearse(trainable: object, config: Mapping[str, object], our_callback: type[tune.Callback]) -> Outcome:
    """Rehearse with one trial of this config. Raises `ResumeError` if it fails, or cannot be resumed."""
    for feature in ("recording", "resuming", "rehearsal"):
        contract.require(feature)
    if hasattr(trainable, "as_trainable"):
        return _not_rehearsed("a Ray Train Trainer cannot be rehearsed")
    cls = registry.trainable_class(trainable)
    if trainables.has_own(cls, "save_checkpoint") and not trainables.has_own(cls, "load_checkpoint"):
        return _not_rehearsed(f"{cls.__name__} has no load_checkpoint, so it would begin again")

    caveats = []
    if registry.is_rllib(cls) and (seconds := build_config(cls, config).min_time_s_per_iteration):
        config = {**config, "min_time_s_per_iteration": 0}
        caveats.append(
            f"min_time_s_per_iteration={seconds:g}, which the rehearsal set to 0: "
            "iterations that end by the clock cannot repeat exactly"
        )

    needs = resources.as_request(cls.default_resource_request(dict(config))).required_resources
    with scratch_run(needs.get("CPU", 0)) as temporary:
        if obstacle := _obstacle(needs):
            return _not_rehearsed(obstacle)
        tune.run(
            trainable,
            config=config,
            name="rehearsal",
            storage_path=str(temporary),
            stop=_AfterCheckpoint(temporary / "rehearsal"),
            callbacks=[_SaveEachStep(), our_callback()],
            raise_on_failed_trial=False,
            verbose=0,
        )
        outcome = _repeat_last_steps(Folder.at(temporary / "rehearsal"), our_callback)
    return replace(outcome, skipped=(*outcome.skipped, *caveats))


class _SaveEachStep(tune.Callback):  # type: ignore[misc]
    """Has Tune ask for a checkpoint after each result. A function without `resumable` ignores that."""

    def on_trial_start(self, trial: Any, **_: object) -> None:
        trials.save_after_each_result(trial)


class _AfterCheckpoint(tune.Stopper):  # type: ignore[misc]
    """Ends a trial once it has a checkpoint with steps to repeat after it, or seems never to save one."""

    def __init__(self, experiment: Path) -> None:
        self._experiment = experiment
        self._steps = 0
        self._began = 0.0
        self._first_saved = 0  # the step at which the first checkpoint was seen

    def __call__(self, trial_id: str, result: Mapping[str, object]) -> bool:
        self._steps += 1
        self._began = self._began or time.monotonic()
        if not self._first_saved and any(self._experiment.glob("*/checkpoint_*")):
            self._first_saved = self._steps
        if self._first_saved:
            return self._steps >= max(self._first_saved, STEPS_BEFORE) + STEPS_REPEATED
        return self._steps >= MOST_STEPS or time.monotonic() - self._began > MOST_SECONDS

    def stop_all(self) -> bool:
        return False


def _not_rehearsed(reason: str) -> Outcome:
    return Outcome(skipped=(f"the resume, because {reason}",))


def _obstacle(needs: Mapping[str, float]) -> str | None:
    """Return why the trial cannot run on this Ray, where Tune would wait for ever or fail to store it."""
    if lacking := shortage(needs):
        return f"a trial needs {lacking}"
    if sum(node["Alive"] for node in ray.nodes()) > 1:
        return "the cluster's other nodes cannot reach a temporary folder: rehearse on one machine"
    return None


def _repeat_last_steps(folder: Folder, our_callback: type[tune.Callback]) -> Outcome:
    experiment, first = _read(folder, "while it trains")
    last = _last_manifest(folder, first)  # now, because the resume sets that checkpoint aside
    if point := _point_to_go_back_to(first):
        _go_back(experiment, first, point)
        _resume(folder, len(first.rows) - point.rows, our_callback)
        experiment, again = _read(folder, f"when it is restored from iteration {point.iteration}")
        outcome = _compare(first, again, point, (last.weights, _last_manifest(folder, again).weights))
        if outcome.difference:  # the notes tell of a function that ignores its checkpoint
            outcome = replace(outcome, difference=". ".join([outcome.difference, *experiment.notes]))
    else:
        outcome = _not_rehearsed(_why_no_point(first))
    return replace(outcome, not_carried=tuple(last.not_carried))


def _read(folder: Folder, when: str) -> tuple[Experiment, TrialState]:
    """Return the experiment and its one trial, which must have finished."""
    if not (record := Record.read(folder)):
        raise ResumeError(
            "The rehearsal could not be recorded. Launch with RegistryCallback(strict=True) to see why."
        )
    experiment = read_journal(record)
    trial = next(iter(experiment.in_order()), None)
    if trial and trial.failures:
        text = COLOURS.sub("", trial.failures[-1][1].text).strip()
        raise ResumeError(f"The rehearsal's trial fails {when}:\n{text}")
    if not (trial and trial.has_finished):  # Tune swallows a Ctrl-C, and the script must not go on to launch
        raise KeyboardInterrupt
    return experiment, trial


def _last_manifest(folder: Folder, trial: TrialState) -> Manifest:
    checkpoint = trial.points[-1].checkpoint
    return manifest_of(folder / checkpoint) if checkpoint else Manifest()


def _point_to_go_back_to(trial: TrialState) -> Point | None:
    """Return the last checkpoint with enough steps after it, or else the first with any."""
    earlier = [point for point in trial.points if point.checkpoint and point.rows < len(trial.rows)]
    early_enough = [point for point in earlier if point.rows + STEPS_REPEATED <= len(trial.rows)]
    return early_enough[-1] if early_enough else next(iter(earlier), None)


def _why_no_point(trial: TrialState) -> str:
    steps = "1 step" if len(trial.rows) == 1 else f"{len(trial.rows):,} steps"
    if trial.points[-1].checkpoint:
        return f"the trial ended after {steps}, with no step after its first checkpoint"
    if trial.reason == BY_ITSELF:
        return f"the trial ended after {steps} without a checkpoint, so it would begin again"
    return f"the trial saved no checkpoint in its first {steps}, so until it does it would begin again"


def _go_back(experiment: Experiment, trial: TrialState, point: Point) -> None:
    """Leave the record as a kill would have, had the checkpoints after `point` not been saved."""
    record = experiment.record
    record.add(replace(record.latest, number=record.next_number(), first_entry=experiment.last_entry + 1))
    with contextlib.closing(JournalWriter(record, experiment.elapsed_s, lambda: True)) as journal:
        journal.add(TrialRewound(trial.id, point))
        journal.commit()


def _resume(folder: Folder, steps: int, our_callback: type[tune.Callback]) -> None:
    changes = Changes(stop={"iterations_since_restore": steps})
    request = Request(folder, Choices(), changes, "recorded", Bundle(), {})
    with contextlib.ExitStack() as exits:
        lease = Lease(folder)
        exits.callback(lease.release)
        prepared = prepare(request, exits, dry=False)
        callbacks = Callbacks.load(prepared, our_callback)
        Execution(prepared, lease, users_handlers(), exits, callbacks).run(our_callback)


def _compare(first: TrialState, again: TrialState, point: Point, weights: tuple[str, str]) -> Outcome:
    """Compare the two runs of the trial. `weights` has the digest of each one's last checkpoint, or ""."""
    repeat = next(iter(repeats_of(again)), None)
    findings = []
    if repeat and repeat.difference:
        findings.append(repeat.describe_differences())
    if again.iteration < first.iteration:  # its steps may well be identical, but they are the wrong ones
        place = f"at iteration {again.iteration} and not at {first.iteration}"
        findings.append(f"Restored from iteration {point.iteration}, the trial ended {place}")
    elif all(weights) and weights[0] != weights[1]:
        findings.append(f"The weights at iteration {first.iteration} differ")
    elif all(weights) and findings:  # tells a timer of the user's from training that went another way
        findings.append(f"The weights at iteration {first.iteration} are identical")
    if findings:
        return Outcome(exact=False, difference=". ".join(findings))

    if repeat:
        verdict = f"a resume from iteration {point.iteration} is exact: {repeat}"
        if all(weights):
            verdict += ", and so are the weights"
        return Outcome(exact=True, passed=(verdict,))
    if again.iteration > first.iteration:
        return _not_rehearsed("the trial went on from state of its own, and repeated no step")
    return _not_rehearsed("the trial reports no metric to compare")
