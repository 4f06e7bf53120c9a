"""`tune-resume doctor` shows what a resume would do, what stands in its way and why trials failed."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from tune_resume._cli.common import PROBLEM, all_option, json_option, launch_option, reading, reported
from tune_resume._cli.options import allowed_options, choices_options
from tune_resume._cli.reports.progress import Progress
from tune_resume._cli.screen import MOST_ROWS, Screen, counted, print_json, short_path, short_time
from tune_resume._experiment.locate import find_experiment
from tune_resume._plan.plan import Choices

if TYPE_CHECKING:
    from tune_resume._cli.reports.diagnosis import Diagnosis, Step
    from tune_resume._cli.reports.failures import FailureGroup
    from tune_resume._plan.problems import Problem

_MOST_ITEMS = 10
_MOST_NAMED = 3
_VERDICTS = {
    "refused": ("will not resume as it is", "red"),
    "running": ("is running", "cyan"),
    "resumes": ("will resume", "green"),
    "nothing to resume": ("has no trial left to run", "green"),
}
_ACTIONS = {
    "resume": "to resume",
    "start": "to start",
    "skip": "to skip",
    "failed": "failed",
    "finished": "finished",
}


@click.command()
@click.argument("path")
@launch_option
@choices_options
@allowed_options
@all_option
@json_option
def doctor(
    path: str,
    launch: int | None,
    choices: Choices,
    allow_other_ray: bool,
    allow_missing: tuple[str, ...],
    show_all: bool,
    as_json: bool,
) -> None:
    """Show whether it will resume, the plan, and why trials failed."""
    from tune_resume._cli.reports.diagnosis import diagnose  # here, so that `status` starts sooner
    from tune_resume._plan.problems import Allowed

    with reported(as_json), reading(path):
        diagnosis = diagnose(
            Progress.read(find_experiment(path), launch), choices, Allowed(allow_other_ray, allow_missing)
        )
        if as_json:
            print_json(diagnosis)
        else:
            _Report(Screen(), show_all).show(diagnosis)
    if not diagnosis.is_fine:
        raise SystemExit(PROBLEM)


class _Report:
    """Prints a diagnosis for people. Long lists are cut short unless `show_all` is set."""

    def __init__(self, screen: Screen, show_all: bool) -> None:
        self._screen = screen
        self._most_rows = None if show_all else MOST_ROWS
        self._most_items = None if show_all else _MOST_ITEMS

    def show(self, diagnosis: Diagnosis) -> None:
        self._verdict(diagnosis)
        self._plan(diagnosis)
        if diagnosis.findings:
            self._screen.heading("Findings")
        for finding in sorted(diagnosis.findings, key=lambda finding: finding.level != "problem"):
            self._finding(finding)
        for when, title in (("this attempt", "Failures in this attempt"), ("earlier", "Earlier failures")):
            if groups := [group for group in diagnosis.failures if group.when == when]:
                self._screen.heading(title)
                for group in groups[: self._most_items]:
                    self._failure(group)
                self._count_rest(groups, self._most_items, indent=2)

    def _verdict(self, diagnosis: Diagnosis) -> None:
        verdict, colour = _VERDICTS[diagnosis.verdict]
        if not diagnosis.verified and diagnosis.verdict in ("resumes", "nothing to resume"):
            is_other_ray = any(finding.topic == "ray" for finding in diagnosis.findings)
            caveat = "if everything loads under this Ray" if is_other_ray else "as far as Tune's files tell"
            verdict, colour = f"{verdict}, {caveat} (unverified)", "magenta"
        failed = f" {counted(diagnosis.failed_trials, 'trial')} failed." * bool(diagnosis.failed_trials)
        self._screen.say(
            f"{short_path(diagnosis.experiment)} {verdict}.{failed}",
            "bold yellow" if failed and colour == "green" else f"bold {colour}",
        )
        if diagnosis.driver:
            self._screen.say(f"The driver is {diagnosis.driver}. The plan is for a stop at this instant.")

    def _plan(self, diagnosis: Diagnosis) -> None:
        actions = Counter(step.action for step in diagnosis.plan)
        counts = {words: actions[action] for action, words in _ACTIONS.items()}
        counts["to create"] = diagnosis.trials_to_create or 0
        summary = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        self._screen.heading(f"Plan: {summary or 'none'}")
        busy = [step for step in diagnosis.plan if step.action in ("resume", "start") or _repairs(step)]
        busy.sort(key=lambda step: step.action != "resume")
        if busy:
            rows = [
                (step.trial, step.action, _starting_point(step), step.repeats, _repairs(step) or None)
                for step in busy[: self._most_rows]
            ]
            self._screen.table(("trial", "action", "from", "repeats", "repairs"), rows, 3)
        self._count_rest(busy, self._most_rows, indent=2)
        for note in diagnosis.notes[: self._most_items]:
            self._screen.say(note, indent=2)
        self._count_rest(diagnosis.notes, self._most_items, indent=2)

    def _finding(self, finding: Problem) -> None:
        self._screen.say(finding.text, indent=2, label=finding.level)
        for item in finding.items[: self._most_items]:
            self._screen.verbatim(f"    {short_path(item) if finding.topic == 'source' else item}")
        self._count_rest(finding.items, self._most_items, indent=4)
        if finding.command:
            self._screen.verbatim(f"    {finding.command}", "bold")

    def _failure(self, group: FailureGroup) -> None:
        screen = self._screen
        screen.say(group.exception, "red" if group.still_failed else "", indent=2)
        if frame := group.frame:
            screen.verbatim(f"    {frame.file}:{frame.line}" + f" in {frame.function}" * bool(frame.function))
            if frame.code:
                screen.verbatim(f"      {frame.code}")
        if group.raised_as:
            screen.say(group.raised_as, indent=4, label="raised as")
        screen.say(_occurrences(group), "dim", indent=4)
        if group.remedy and (group.still_failed or group.when != "earlier"):
            screen.say(group.remedy, indent=4, label="remedy")

    def _count_rest(self, items: Sequence[object], most: int | None, indent: int) -> None:
        if most and len(items) > most:
            self._screen.say(f"and {len(items) - most:,} more, which --all lists", "dim", indent=indent)


def _starting_point(step: Step) -> str | None:
    if step.action not in ("resume", "start"):
        return None
    if step.checkpoint is None:
        return "the beginning"
    return posixpath.basename(step.checkpoint) + f" (iter {step.iteration})" * (step.iteration is not None)


def _repairs(step: Step) -> str:
    names = map(posixpath.basename, step.set_aside)
    aside = [name for name in names if name.startswith("checkpoint_") or name == "error.txt"]
    return ", ".join(["repair logs"] * step.rewrite_logs + [f"set {name} aside" for name in aside])


def _occurrences(group: FailureGroup) -> str:
    rest = len(group.trials) - _MOST_NAMED
    trials = ", ".join(group.trials[:_MOST_NAMED]) + f" and {rest:,} more" * (rest > 0)
    who = f"trial {trials}" if len(group.trials) == 1 else f"{len(group.trials):,} trials ({trials})"
    times = f", {group.count:,} times" * (group.count > len(group.trials))
    when = short_time(group.last) if group.count == 1 else f"last at {short_time(group.last)}"
    attempt = f" in attempt {group.attempts[-1]}" if group.attempts and group.when == "earlier" else ""
    untried = f"; {len(group.still_failed):,} not tried since" if group.still_failed else ""
    return f"{who}{times}, {when}{attempt}{untried if group.when == 'earlier' else ''}"
