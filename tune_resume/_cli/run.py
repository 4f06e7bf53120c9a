"""`tune-resume run` checks its options, and hands the script to `_script`."""

import os
from collections.abc import Sequence
from typing import Any

import click

from tune_resume._cli import flags
from tune_resume._common.durations import seconds_in
from tune_resume._run.signals.grace_period import seconds_by_signal
from tune_resume._script.exchange import Request
from tune_resume._script.restarts import keep_running

_OF_A_RESUME = ("code", "resume_errored", "restart_errored", "allow_other_ray", "allow_missing")
_NEVER = "never"


def _parse_duration(context: object, option: click.Parameter, text: str | None) -> float | str | None:
    if text is None:
        return None
    if text.strip().lower() == _NEVER:
        return _NEVER
    seconds = seconds_in(text)
    if seconds is None or (not seconds and option.name == "stalled_after"):
        raise click.BadParameter(
            f"{text!r} is no duration. Write it like 90s, 30m or 1h30m, or give 'never'."
        )
    return seconds


def _parse_grace_period(context: object, _: object, given: Sequence[str]) -> dict[str, float]:
    problems: list[str] = []
    seconds: dict[str, float] = {}
    for text in given:
        name, _, duration = text.rpartition("=")
        seconds |= seconds_by_signal({name: duration} if name else duration, problems)
    if problems:
        raise click.BadParameter(f"{' '.join(given)!r} is not understood. Write it like 25s or SIGUSR1=280.")
    return seconds


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as for `python -m`.")
@click.option("--new", "is_new", is_flag=True, help="Start another run, even if one is unfinished.")
@click.option(
    "--restarts",
    type=click.IntRange(0),
    default=3,
    metavar="N",
    help="Give up after this many restarts in a row without progress. Default: 3.",
)
@click.option(
    "--stalled-after",
    metavar="DURATION",
    callback=_parse_duration,
    help="Restore a trial that has reported nothing for this long, such as 30m.",
)
@click.option(
    "--checkpoint-every-s",
    metavar="DURATION",
    callback=_parse_duration,
    help="The time between our own checkpoints, or 'never'. Default: 10m.",
)
@click.option(
    "--save-within-s",
    multiple=True,
    metavar="[SIGNAL=]DURATION",
    callback=_parse_grace_period,
    help="How long trials have to save after a signal. Repeatable.",
)
@click.option("--include", multiple=True, metavar="PATTERN", help="Record these files too. Repeatable.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Do not record these files. Repeatable.")
@click.option(
    "--metrics",
    type=click.Choice(["sanitize", "raise", "off"]),
    help="What happens to a metric that RLlib cannot aggregate.",
)
@click.option(
    "--state", type=click.Choice(["whole", "no_buffer", "off"]), help="What is added to each checkpoint."
)
@click.option("--keep-all-state", is_flag=True, help="Keep the large parts of every checkpoint.")
@click.option("--strict", "is_strict", is_flag=True, help="Fail over anything that would hinder a resume.")
@flags.code_option
@flags.errored_options
@flags.allowed_options
@click.argument("script")
@click.argument("arguments", nargs=-1)
def run(
    script: str,
    arguments: Sequence[str],
    is_module: bool,
    is_new: bool,
    restarts: int,
    is_strict: bool,
    **options: Any,
) -> None:
    """Run a script as Python would, and keep it running.

    Its experiments are recorded, and it is started again if it or its Ray dies. The same command in the same
    folder goes on with an unfinished run. Put these options before SCRIPT.
    """
    if not is_module and not os.path.exists(script):
        raise click.BadParameter(
            f"there is no file {script!r}. Give the script's path without 'python', or -m and a module.",
            param_hint="SCRIPT",
        )
    given = {name: value for name, value in options.items() if value or isinstance(value, float)}
    of_resume = {name: given.pop(name) for name in _OF_A_RESUME if name in given}
    of_callback = {name: None if value == _NEVER else value for name, value in given.items()}
    request = Request(script, list(arguments), is_module, is_new, is_strict, of_callback, of_resume)
    raise SystemExit(keep_running(request, restarts))
