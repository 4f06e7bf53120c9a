"""`tune-resume status` shows the trials and attempts of an experiment, or a line for each of many."""

import posixpath
from collections.abc import Mapping, Sequence

import click
from rich import filesize

from tune_resume._cli.common import (
    PROBLEM,
    all_option,
    error_fields,
    json_option,
    launch_option,
    reading,
    reported,
)
from tune_resume._cli.reports.checkpoint_list import CheckpointList, list_checkpoints
from tune_resume._cli.reports.overview import Overview, TrialOverview, overview
from tune_resume._cli.reports.progress import Progress
from tune_resume._cli.screen import MOST_ROWS, STYLES, Screen, counted, print_json, short_path, short_time
from tune_resume._experiment.locate import find_experiment, is_experiment
from tune_resume._record.folder import Folder
from tune_resume.errors import ResumeError

_MOST_ATTEMPTS = 10
_MOST_PER_STATE = 4
_MOST_REPEATS = 10
_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.-=+*#@"


@click.command()
@click.argument("path")
@launch_option
@click.option("--metric", metavar="KEY", help="The metric to show, such as env_runners/episode_return_mean.")
@click.option("--trial", metavar="ID", help="List this trial's checkpoints, or those of the 'best'.")
@all_option
@json_option
def status(
    path: str, launch: int | None, metric: str | None, trial: str | None, show_all: bool, as_json: bool
) -> None:
    """Show whether it runs, its trials and its attempts.

    On a folder of experiments, show one line for each.
    """
    with reported(as_json), reading(path):
        folder = Folder.at(path)
        if trial is not None:
            listing = list_checkpoints(Progress.read(find_experiment(path), launch), trial, metric)
            is_fine = True
            print_json(listing) if as_json else _show_checkpoints(Screen(), listing)
        elif not is_experiment(folder) and (outcomes := _read_experiments(folder, metric)):
            is_fine = all(isinstance(outcome, Overview) and outcome.is_fine for outcome in outcomes.values())
            if as_json:
                print_json({"experiments": [_summary(folder / name, one) for name, one in outcomes.items()]})
            else:
                _show_experiments(Screen(), outcomes)
        else:
            seen = overview(Progress.read(find_experiment(path), launch, verify=False), metric)
            is_fine = seen.is_fine
            if as_json:
                print_json(seen)
            else:
                show_overview(Screen(), seen, show_all)
    if not is_fine:
        raise SystemExit(PROBLEM)


def show_overview(screen: Screen, seen: Overview, show_all: bool = False) -> None:
    path = short_path(seen.experiment)
    screen.say(f"{path}: {seen.state}", f"bold {STYLES[seen.state]}")
    if seen.recorded:
        screen.say(f"The driver is {seen.driver}." if seen.driver else "No driver is alive.")
    else:
        screen.say("There is no record, so nothing tells whether a driver is alive.")
    if origin := seen.forked_from:
        original = short_path(str(origin.get("experiment")))
        screen.say(
            f"It is a fork of {original}: trial {origin.get('trial')} at iteration {origin.get('iteration')}."
        )
    for note in seen.notes:
        screen.say(note, label="warning")
    _show_trials(screen, seen, show_all)
    _show_attempts(screen, seen, show_all)
    _show_repeats(screen, seen, show_all)
    _show_launches(screen, seen, show_all)
    if seen.set_aside_bytes:
        screen.say()
        screen.say(f"Resumes have set {filesize.decimal(seen.set_aside_bytes)} aside, which `clean` deletes.")
    needs_doctor = not seen.is_fine or seen.state == "unfinished"
    if needs_doctor or seen.state == "interrupted":
        screen.say()
        if seen.loop and not needs_doctor:
            is_new = seen.attempts[-1].kind == "fork"  # its recorded script has the original's path
            step = (
                f"resume_or_build(config, {seen.experiment!r})"
                if is_new
                else f"run its script again, {short_path(seen.loop)}"
            )
            screen.verbatim(f"Next: {step}")
        else:
            launch = f" --launch {seen.launch}" if seen.other_launches else ""
            screen.verbatim(f"Next: tune-resume {'doctor' if needs_doctor else 'resume'} {path}{launch}")


def _show_checkpoints(screen: Screen, listing: CheckpointList) -> None:
    title = f"Trial {listing.trial} of {short_path(listing.experiment)}"
    screen.say(f"{title}: {listing.state} at iteration {listing.iteration}", "bold")
    screen.heading(counted(len(listing.checkpoints), "checkpoint"))
    columns = ["iter", listing.metric or "metric", "size", "folder"]
    rows = [
        [one.iteration, _number(one.metric), filesize.decimal(one.bytes), posixpath.basename(one.path)]
        for one in listing.checkpoints
    ]
    if any(one.is_whole is not None for one in listing.checkpoints):
        columns.append("whole")
        for row, one in zip(rows, listing.checkpoints, strict=True):
            row.append("yes" if one.is_whole else "no")
    if rows:
        screen.table(columns, rows, 0, 1, 2)


def sparkline(values: Sequence[float | None], bars: str = _BARS) -> str:
    known = [value / 2 for value in values if value is not None]  # halved, so that no difference overflows
    low = min(known, default=0)
    span = (max(known, default=0) - low) or 1
    return "".join(" " if v is None else bars[round((v / 2 - low) / span * (len(bars) - 1))] for v in values)


def _show_trials(screen: Screen, seen: Overview, show_all: bool) -> None:
    screen.heading(f"{counted(len(seen.trials), 'trial')} of {seen.trainable}: {_counts(seen)}")
    trials = seen.trials if show_all or len(seen.trials) <= MOST_ROWS else _sample_of_trials(seen)
    bars = _ASCII_BARS if screen.is_ascii else _BARS
    if rows := [_trial_row(trial, bars) for trial in trials]:
        screen.table(("trial", "state", "iter", "checkpoint", seen.metric or "metric", ""), rows, 2, 4)
    if len(trials) < len(seen.trials):
        top = "best" if seen.mode else "highest"
        rest = len(seen.trials) - len(trials)
        screen.say(f"These are the {top} and some of each state. --all lists the other {rest:,}.", indent=2)


def _trial_row(trial: TrialOverview, bars: str) -> tuple[object, ...]:
    checkpoint = trial.checkpoint and posixpath.basename(trial.checkpoint)
    trend = sparkline(trial.trend, bars)
    return trial.id, trial.state, trial.iteration, checkpoint, _number(trial.metric), trend


def _sample_of_trials(seen: Overview) -> list[TrialOverview]:
    chosen = {trial.id: trial for trial in seen.ranked()[: MOST_ROWS // 2]}
    for state in seen.counts:
        if state != "finished" or not chosen:
            alike = [trial for trial in seen.trials if trial.state == state]
            chosen |= {trial.id: trial for trial in alike[:_MOST_PER_STATE]}
    return list(chosen.values())


def _show_attempts(screen: Screen, seen: Overview, show_all: bool) -> None:
    attempts = seen.attempts if show_all else seen.attempts[-_MOST_ATTEMPTS:]
    if not attempts:
        return
    is_cut = len(attempts) < len(seen.attempts)
    screen.heading(counted(len(seen.attempts), "attempt") + f", the last {len(attempts)}" * is_cut)
    rows = [(a.number, a.kind, short_time(a.time), a.host, a.code, "; ".join(a.changes)) for a in attempts]
    has_changes = any(attempt.changes for attempt in attempts)
    screen.table(("#", "kind", "began", "host", "code", "changes" * has_changes), rows, 0)


def _show_launches(screen: Screen, seen: Overview, show_all: bool) -> None:
    others = seen.other_launches if show_all else seen.other_launches[-_MOST_ATTEMPTS:]
    if not others:
        return
    screen.heading(f"This is launch {seen.launch}. --launch N reaches the folder's others")
    rows = [(o.number, short_time(o.time), o.state, _in_words(o.counts), o.iteration) for o in others]
    screen.table(("#", "began", "state", "trials", "iter"), rows, 0, 4)
    if rest := len(seen.other_launches) - len(others):
        screen.say(f"--all lists the other {rest:,}.", indent=2)


def _show_repeats(screen: Screen, seen: Overview, show_all: bool) -> None:
    """Say how the steps that ran again compare with their first run: differences first, then the newest."""
    repeats = [(trial.id, repeat) for trial in seen.trials for repeat in trial.repeats]
    if not repeats:
        return
    repeats.sort(key=lambda pair: (not pair[1].difference, -pair[1].attempt))
    shown = repeats if show_all else repeats[:_MOST_REPEATS]
    screen.heading("Steps that ran again")
    for trial, repeat in shown:
        screen.say(f"{trial} in attempt {repeat.attempt}: {repeat}.", indent=2)
    if rest := repeats[len(shown) :]:
        identical = sum(not repeat.difference for _, repeat in rest)
        screen.say(f"--all lists the other {len(rest):,}, of which {identical:,} are identical.", indent=2)


def _read_experiments(root: Folder, metric: str | None) -> dict[str, Overview | ResumeError]:
    """Read each experiment in a folder. A damaged one gives its error, so that it hides no other."""
    outcomes: dict[str, Overview | ResumeError] = {}
    for name in root.names():
        try:
            with reading(str(root / name)):
                if is_experiment(root / name):
                    outcomes[name] = overview(Progress.read(root / name, verify=False), metric)
        except ResumeError as error:
            if not isinstance(error.__cause__, PermissionError):  # such as lost+found
                outcomes[name] = error
    return outcomes


def _summary(experiment: Folder, outcome: Overview | ResumeError) -> dict[str, object]:
    if isinstance(outcome, ResumeError):
        return {"experiment": str(experiment), "state": "unreadable", **error_fields(outcome)}
    return {name: value for name, value in vars(outcome).items() if name != "trials"}


def _show_experiments(screen: Screen, outcomes: dict[str, Overview | ResumeError]) -> None:
    def row(seen: Overview | ResumeError) -> tuple[object, ...]:
        if isinstance(seen, ResumeError):
            return "unreadable", "doctor tells why", None, None
        best = next((f"{seen.metric} {_number(trial.metric)}" for trial in seen.ranked()), None)
        began = short_time(seen.attempts[-1].time) if seen.attempts else "no record"
        return seen.state, _counts(seen), best if seen.mode or len(seen.trials) == 1 else None, began

    rows = [(name, *row(outcome)) for name, outcome in outcomes.items()]
    screen.table(("experiment", "state", "trials", "best", "last attempt"), rows)


def _counts(seen: Overview) -> str:
    return _in_words({**seen.counts, "to create": seen.trials_to_create})


def _in_words(counts: Mapping[str, int | None]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count) or "none"


def _number(value: float | None) -> str | None:
    return None if value is None else f"{value:.6g}"
