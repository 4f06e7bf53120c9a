"""Prints the trials and the attempts of one experiment."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace

from rich import filesize

from tune_resume._cli.reports.overview import Overview, TrialOverview, overview_of, with_searched_values
from tune_resume._cli.screen import (
    MOST_ROWS,
    STYLES,
    Screen,
    counts_in_words,
    print_json,
    short_number,
    short_path,
    short_time,
    short_value,
    time_left,
    time_since,
)
from tune_resume._common.wording import counted
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.progress import Progress

_MOST_ATTEMPTS = 10
_MOST_PER_STATE = 4
_MOST_REPEATS = 10
_MOST_SEARCHED = 5
_BARS = "▁▂▃▄▅▆▇█"
_ASCII_BARS = "_.-=+*#@"


def show_experiment(
    progress: Progress,
    metric: str | None = None,
    *,
    show_all: bool = False,
    only_unfinished: bool = False,
    as_json: bool = False,
) -> Overview:
    """Print the status of one experiment, and return it. Long tables are cut short without `show_all`."""
    overview = overview_of(progress, metric)
    if only_unfinished:
        unfinished = [trial for trial in overview.trials if trial.state not in ("finished", "failed")]
        overview = replace(overview, trials=unfinished)
    if as_json:
        print_json(replace(overview, trials=with_searched_values(overview.trials, progress.experiment)))
        return overview

    screen = Screen()
    screen.say(f"{short_path(overview.experiment)}: {overview.state}", f"bold {STYLES[overview.state]}")
    if overview.recorded:
        screen.say(f"The driver is {overview.driver}." if overview.driver else "No driver is alive.")
    else:
        screen.say("There is no record, so nothing tells whether a driver is alive.")
    if overview.left_s is not None:
        screen.say(f"Time left: about {time_left(overview.left_s)}, unless trials end early.")
    if origin := overview.forked_from:
        original = short_path(str(origin.get("experiment")))
        screen.say(
            f"It is a fork of {original}: trial {origin.get('trial')} at iteration {origin.get('iteration')}."
        )
    for note in overview.notes:
        screen.say(note, label="warning")

    _show_trials(screen, overview, progress.experiment, show_all)
    for show_section in (_show_attempts, _show_repeats, _show_launches):
        show_section(screen, overview, show_all)

    if size := overview.set_aside_bytes:
        screen.say(f"\nResumes have set {filesize.decimal(size)} aside, which `clean` deletes.")
    if step := _next_step(overview):
        screen.say()
        screen.verbatim(f"Next: {step}")
    return overview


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


def _show_trials(screen: Screen, overview: Overview, experiment: Experiment, show_all: bool) -> None:
    total = counted(sum(overview.counts.values()), "trial")
    screen.heading(f"{total} of {overview.trainable}: {trial_counts(overview)}")
    trials = overview.trials
    if not show_all and len(trials) > MOST_ROWS:
        trials = _sample_of_trials(overview)
    trials = with_searched_values(trials, experiment)
    searched = list(dict.fromkeys(key for trial in trials for key in trial.searched))
    keys = searched if show_all else searched[:_MOST_SEARCHED]

    bars = _ASCII_BARS if screen.is_ascii else _BARS
    headings = ["trial", "state", "iter", "checkpoint", overview.metric or "metric", "", "reported"]
    rows = [_trial_row(trial, bars) for trial in trials]
    if any(trial.left_s is not None for trial in trials):
        headings.append("left")
        for row, trial in zip(rows, trials, strict=True):
            row.append(time_left(trial.left_s))
    for row, trial in zip(rows, trials, strict=True):
        row += (short_value(trial.searched[key]) if key in trial.searched else None for key in keys)
    if rows:
        screen.wide_table([*headings, *keys], rows, 2, 4)

    if hidden := len(searched) - len(keys):
        screen.say(f"--all shows {counted(hidden, 'more searched value')}.", indent=2)
    if rest := len(overview.trials) - len(trials):
        top = "best" if overview.mode else "highest"
        screen.say(f"These are the {top} and some of each state. --all lists the other {rest:,}.", indent=2)


def _trial_row(trial: TrialOverview, bars: str) -> list[object]:
    checkpoint = trial.checkpoint and posixpath.basename(trial.checkpoint)
    trend = sparkline(trial.trend, bars)
    metric = short_number(trial.metric)
    return [trial.id, trial.state, trial.iteration, checkpoint, metric, trend, time_since(trial.reported_at)]


def trial_counts(overview: Overview) -> str:
    """Return a phrase such as "3 finished, 2 to create"."""
    return counts_in_words({**overview.counts, "to create": overview.trials_to_create})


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
