"""`tune-resume doctor` shows what a resume would do, what stands in its way and why trials failed."""

import posixpath
from collections import Counter
from collections.abc import Sequence

import click

from tune_resume._cli.common import PROBLEM, all_option, json_option, launch_option, reading, reported
from tune_resume._cli.flags import allowed_options
from tune_resume._cli.options import choices_options
from tune_resume._cli.reports.diagnosis import Diagnosis, Step, diagnose
from tune_resume._cli.reports.failures import FailureGroup
from tune_resume._cli.screen import MOST_ROWS, Screen, counts_in_words, print_json, short_path, short_time
from tune_resume._common.wording import counted
from tune_resume._experiment.locate import find_experiment
from tune_resume._experiment.progress import Progress
from tune_resume._plan.plan import Choices
from tune_resume._plan.problems import Allowed, Problem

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
    with reported(as_json), reading(path):
        progress = Progress.read(find_experiment(path), launch)
        diagnosis = diagnose(progress, choices, Allowed(allow_other_ray, allow_missing))
        if as_json:
            print_json(diagnosis)
        else:
            _Printer(show_all).show(diagnosis)
    if not diagnosis.is_fine:
        raise SystemExit(PROBLEM)


class _Printer(Screen):
    """A screen that prints a diagnosis. Long lists are cut short unless `show_all` is set."""

    def __init__(self, show_all: bool) -> None:
        super().__init__()
        self._most_rows = None if show_all else MOST_ROWS
        self._most_items = None if show_all else _MOST_ITEMS

    def show(self, diagnosis: Diagnosis) -> None:
        self._verdict(diagnosis)
        self._plan(diagnosis)

        if diagnosis.findings:
            self.heading("Findings")
        for finding in sorted(diagnosis.findings, key=lambda finding: finding.level != "problem"):
            self._finding(finding)

        for when, title in (("this attempt", "Failures in this attempt"), ("earlier", "Earlier failures")):
            if groups := [group for group in diagnosis.failures if group.when == when]:
                self.heading(title)
                for group in groups[: self._most_items]:
                    self._failure(group)
                self._count_rest(groups, self._most_items)

    def _verdict(self, diagnosis: Diagnosis) -> None:
        verdict, colour = _VERDICTS[diagnosis.verdict]
        if not diagnosis.verified and diagnosis.verdict in ("resumes", "nothing to resume"):
            is_other_ray = any(finding.topic == "ray" for finding in diagnosis.findings)
            caveat = "if everything loads under this Ray" if is_other_ray else "as far as Tune's files tell"
            verdict += f", {caveat} (unverified)"
            colour = "magenta"
        if diagnosis.failed_trials:
            verdict += f". {counted(diagnosis.failed_trials, 'trial')} failed"
            if colour == "green":
                colour = "yellow"

        self.say(f"{short_path(diagnosis.experiment)} {verdict}.", f"bold {colour}")
        if diagnosis.driver:
            self.say(f"The driver is {diagnosis.driver}. The plan is for a stop at this instant.")

    def _plan(self, diagnosis: Diagnosis) -> None:
        actions = Counter(step.action for step in diagnosis.plan)
        counts = {words: actions[action] for action, words in _ACTIONS.items()}
        summary = counts_in_words({**counts, "to create": diagnosis.trials_to_create})
        self.heading(f"Plan: {summary}")

        steps = [step for step in diagnosis.plan if step.action in ("resume", "start") or _repairs(step)]
        steps.sort(key=lambda step: step.action != "resume")
        if steps:
            rows = [
                (step.trial, step.action, _starting_point(step), step.repeats, _repairs(step))
                for step in steps[: self._most_rows]
            ]
            self.table(("trial", "action", "from", "repeats", "repairs"), rows, 3)
        self._count_rest(steps, self._most_rows)

        for note in diagnosis.notes[: self._most_items]:
            self.say(note, indent=2)
        self._count_rest(diagnosis.notes, self._most_items)

    def _finding(self, finding: Problem) -> None:
        self.say(finding.text, indent=2, label=finding.level)
        for item in finding.items[: self._most_items]:
            self.verbatim(f"    {short_path(item) if finding.topic == 'source' else item}")
        self._count_rest(finding.items, self._most_items, indent=4)
        if finding.command:
            self.verbatim(f"    {finding.command}", "bold")

    def _failure(self, group: FailureGroup) -> None:
        self.say(group.exception, "red" if group.still_failed else "", indent=2)
        if frame := group.frame:
            function = f" in {frame.function}" if frame.function else ""
            self.verbatim(f"    {frame.file}:{frame.line}{function}")
            if frame.code:
                self.verbatim(f"      {frame.code}")
        if group.raised_as:
            self.say(group.raised_as, indent=4, label="raised as")
        self.say(_occurrences(group), "dim", indent=4)
        if group.remedy and (group.still_failed or group.when != "earlier"):
            self.say(group.remedy, indent=4, label="remedy")

    def _count_rest(self, items: Sequence[object], most: int | None, indent: int = 2) -> None:
        """Say how many of the items were left out, if any were."""
        if most and len(items) > most:
            self.say(f"and {len(items) - most:,} more, which --all lists", "dim", indent=indent)


def _starting_point(step: Step) -> str | None:
    if step.action not in ("resume", "start"):
        return None
    if step.checkpoint is None:
        return "the beginning"
    name = posixpath.basename(step.checkpoint)
    return name if step.iteration is None else f"{name} (iter {step.iteration})"


def _repairs(step: Step) -> str | None:
    repairs = ["repair logs"] if step.rewrite_logs else []
    for name in map(posixpath.basename, step.set_aside):
        if name.startswith("checkpoint_") or name == "error.txt":
            repairs.append(f"set {name} aside")
    return ", ".join(repairs) or None


def _occurrences(group: FailureGroup) -> str:
    """Say which trials failed in this way, how often and when."""
    count = len(group.trials)
    names = ", ".join(group.trials[:_MOST_NAMED])
    if count > _MOST_NAMED:
        names += f" and {count - _MOST_NAMED:,} more"
    text = f"trial {names}" if count == 1 else f"{count:,} trials ({names})"
    if group.count > count:
        text += f", {group.count:,} times"

    time = short_time(group.last)
    text += f", {time}" if group.count == 1 else f", last at {time}"
    if group.when == "earlier":
        if group.attempts:
            text += f" in attempt {group.attempts[-1]}"
        if group.still_failed:
            text += f"; {len(group.still_failed):,} not tried since"
    return text
