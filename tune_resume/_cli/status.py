"""`tune-resume status` shows the trials and attempts of an experiment, or a line for each of many."""

import posixpath
from collections.abc import Sequence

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
from tune_resume._cli.reports.overview import Overview, TrialOverview, overview_of
from tune_resume._cli.screen import (
    MOST_ROWS,
    STYLES,
    Screen,
    counts_in_words,
    print_json,
    short_path,
    short_time,
)
from tune_resume._common.wording import counted
from tune_resume._experiment.locate import find_experiment, is_experiment
from tune_resume._experiment.progress import Progress
from tune_resume._record.folder import Folder
from tune_resume.errors import ResumeError

_MOST_ATTEMPTS = 10
_MOST_PER_STATE = 4
_MOST_REPEATS = 10
_BARS = "▁▂▃▄▅▆▇█"
_ASCII_BARS = "_.-=+*#@"

_Outcome = Overview | ResumeError  # of reading one experiment among many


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
    is_fine = True
    with reported(as_json), reading(path):
        folder = Folder.at(path)
        if trial is not None:
            listing = list_checkpoints(Progress.read(find_experiment(path), launch), trial, metric)
            _show_checkpoints(listing, as_json)
        elif not is_experiment(folder) and (outcomes := _read_experiments(folder, metric)):
            is_fine = all(isinstance(outcome, Overview) and outcome.is_fine for outcome in outcomes.values())
            _show_experiments(folder, outcomes, as_json)
        else:
            overview = overview_of(Progress.read(find_experiment(path), launch, verify=False), metric)
            is_fine = overview.is_fine
            show_overview(overview, show_all, as_json)
    if not is_fine:
        raise SystemExit(PROBLEM)


def show_overview(overview: Overview, show_all: bool = False, as_json: bool = False) -> None:
    """Print the status of one experiment. Long tables are cut short unless `show_all` is set."""
    if as_json:
        print_json(overview)
        return

    screen = Screen()
    screen.say(f"{short_path(overview.experiment)}: {overview.state}", f"bold {STYLES[overview.state]}")
    if overview.recorded:
        screen.say(f"The driver is {overview.driver}." if overview.driver else "No driver is alive.")
    else:
        screen.say("There is no record, so nothing tells whether a driver is alive.")
    if origin := overview.forked_from:
        original = short_path(str(origin.get("experiment")))
        screen.say(
            f"It is a fork of {original}: trial {origin.get('trial')} at iteration {origin.get('iteration')}."
        )
    for note in overview.notes:
        screen.say(note, label="warning")

    for show_section in (_show_trials, _show_attempts, _show_repeats, _show_launches):
        show_section(screen, overview, show_all)

    if size := overview.set_aside_bytes:
        screen.say(f"\nResumes have set {filesize.decimal(size)} aside, which `clean` deletes.")
    if step := _next_step(overview):
        screen.say()
        screen.verbatim(f"Next: {step}")


def _next_step(overview: Overview) -> str | None:
    """Return what the user should run next, if anything."""
    arguments = short_path(overview.experiment)
    if overview.other_launches:
        arguments += f" --launch {overview.launch}"

    if not overview.is_fine or overview.state == "unfinished":
        return f"tune-resume doctor {arguments}"
    if overview.state != "interrupted":
        return None
    if not overview.loop:
        return f"tune-resume resume {arguments}"
    if overview.attempts[-1].kind == "fork":  # its recorded script has the original's path
        return f"resume_or_build(config, {overview.experiment!r})"
    return f"run its script again, {short_path(overview.loop)}"


def _show_trials(screen: Screen, overview: Overview, show_all: bool) -> None:
    trials = overview.trials
    screen.heading(f"{counted(len(trials), 'trial')} of {overview.trainable}: {_trial_counts(overview)}")
    if not show_all and len(trials) > MOST_ROWS:
        trials = _sample_of_trials(overview)

    bars = _ASCII_BARS if screen.is_ascii else _BARS
    if rows := [_trial_row(trial, bars) for trial in trials]:
        screen.table(("trial", "state", "iter", "checkpoint", overview.metric or "metric", ""), rows, 2, 4)
    if rest := len(overview.trials) - len(trials):
        top = "best" if overview.mode else "highest"
        screen.say(f"These are the {top} and some of each state. --all lists the other {rest:,}.", indent=2)


def _trial_row(trial: TrialOverview, bars: str) -> tuple[object, ...]:
    checkpoint = trial.checkpoint and posixpath.basename(trial.checkpoint)
    trend = sparkline(trial.trend, bars)
    return trial.id, trial.state, trial.iteration, checkpoint, _number(trial.metric), trend


def _sample_of_trials(overview: Overview) -> list[TrialOverview]:
    """Return the best trials, and a few of each state."""
    chosen = {trial.id: trial for trial in overview.ranked()[: MOST_ROWS // 2]}
    for state in overview.counts:
        if state != "finished" or not chosen:
            in_state = [trial for trial in overview.trials if trial.state == state]
            chosen |= {trial.id: trial for trial in in_state[:_MOST_PER_STATE]}
    return list(chosen.values())


def sparkline(values: Sequence[float | None], bars: str = _BARS) -> str:
    """Draw each value as one of the bars, from the lowest to the highest. None leaves a gap."""
    halves = [value / 2 for value in values if value is not None]  # so that no difference overflows
    low = min(halves, default=0)
    span = (max(halves, default=0) - low) or 1
    top = len(bars) - 1
    return "".join(" " if value is None else bars[round((value / 2 - low) / span * top)] for value in values)


def _show_attempts(screen: Screen, overview: Overview, show_all: bool) -> None:
    attempts = overview.attempts
    if not attempts:
        return
    title = counted(len(attempts), "attempt")
    if not show_all and len(attempts) > _MOST_ATTEMPTS:
        attempts = attempts[-_MOST_ATTEMPTS:]
        title += f", the last {_MOST_ATTEMPTS}"
    screen.heading(title)

    rows = [
        (item.number, item.kind, short_time(item.time), item.host, item.code, "; ".join(item.changes))
        for item in attempts
    ]
    has_changes = any(attempt.changes for attempt in attempts)
    screen.table(("#", "kind", "began", "host", "code", "changes" if has_changes else ""), rows, 0)


def _show_repeats(screen: Screen, overview: Overview, show_all: bool) -> None:
    """Say how the steps that ran again compare with their first run: differences first, then the newest."""
    repeats = [(trial.id, repeat) for trial in overview.trials for repeat in trial.repeats]
    if not repeats:
        return
    repeats.sort(key=lambda pair: (not pair[1].difference, -pair[1].attempt))
    shown = repeats if show_all else repeats[:_MOST_REPEATS]

    screen.heading("Steps that ran again")
    for trial_id, repeat in shown:
        screen.say(f"{trial_id} in attempt {repeat.attempt}: {repeat}.", indent=2)
    if rest := repeats[len(shown) :]:
        identical = sum(not repeat.difference for _, repeat in rest)
        screen.say(f"--all lists the other {len(rest):,}, of which {identical:,} are identical.", indent=2)


def _show_launches(screen: Screen, overview: Overview, show_all: bool) -> None:
    launches = overview.other_launches
    if not launches:
        return
    shown = launches if show_all else launches[-_MOST_ATTEMPTS:]

    screen.heading(f"This is launch {overview.launch}. --launch N reaches the folder's others")
    rows = [
        (
            launch.number,
            short_time(launch.time),
            launch.state,
            counts_in_words(launch.counts),
            launch.iteration,
        )
        for launch in shown
    ]
    screen.table(("#", "began", "state", "trials", "iter"), rows, 0, 4)
    if rest := len(launches) - len(shown):
        screen.say(f"--all lists the other {rest:,}.", indent=2)


def _show_checkpoints(listing: CheckpointList, as_json: bool) -> None:
    if as_json:
        print_json(listing)
        return

    screen = Screen()
    title = f"Trial {listing.trial} of {short_path(listing.experiment)}"
    screen.say(f"{title}: {listing.state} at iteration {listing.iteration}", "bold")
    checkpoints = listing.checkpoints
    screen.heading(counted(len(checkpoints), "checkpoint"))

    columns = ["iter", listing.metric or "metric", "size", "folder"]
    rows = [
        [
            saved.iteration,
            _number(saved.metric),
            filesize.decimal(saved.bytes),
            posixpath.basename(saved.path),
        ]
        for saved in checkpoints
    ]
    if any(saved.is_whole is not None for saved in checkpoints):
        columns.append("whole")
        for row, saved in zip(rows, checkpoints, strict=True):
            row.append("yes" if saved.is_whole else "no")
    if rows:
        screen.table(columns, rows, 0, 1, 2)


def _read_experiments(root: Folder, metric: str | None) -> dict[str, _Outcome]:
    """Read each experiment in a folder. A damaged one gives its error, so that it hides no other."""
    outcomes: dict[str, _Outcome] = {}
    for name in root.names():
        folder = root / name
        try:
            with reading(str(folder)):
                if is_experiment(folder):
                    outcomes[name] = overview_of(Progress.read(folder, verify=False), metric)
        except ResumeError as error:
            if not isinstance(error.__cause__, PermissionError):  # such as lost+found
                outcomes[name] = error
    return outcomes


def _show_experiments(root: Folder, outcomes: dict[str, _Outcome], as_json: bool) -> None:
    if as_json:
        print_json({"experiments": [_fields(root / name, outcome) for name, outcome in outcomes.items()]})
    else:
        rows = [_experiment_row(name, outcome) for name, outcome in outcomes.items()]
        Screen().table(("experiment", "state", "trials", "best", "last attempt"), rows)


def _fields(experiment: Folder, outcome: _Outcome) -> dict[str, object]:
    if isinstance(outcome, ResumeError):
        return {"experiment": str(experiment), "state": "unreadable", **error_fields(outcome)}
    return {name: value for name, value in vars(outcome).items() if name != "trials"}


def _experiment_row(name: str, outcome: _Outcome) -> tuple[object, ...]:
    if isinstance(outcome, ResumeError):
        return name, "unreadable", "doctor tells why", None, None
    ranked = outcome.ranked()
    best = None
    if ranked and (outcome.mode or len(outcome.trials) == 1):
        best = f"{outcome.metric} {_number(ranked[0].metric)}"
    began = short_time(outcome.attempts[-1].time) if outcome.attempts else "no record"
    return name, outcome.state, _trial_counts(outcome), best, began


def _trial_counts(overview: Overview) -> str:
    return counts_in_words({**overview.counts, "to create": overview.trials_to_create})


def _number(value: float | None) -> str | None:
    return None if value is None else f"{value:.6g}"
