"""`tune-resume resume` calls `safe_restore(...).fit()` and then shows the experiment's status."""

import importlib
import logging
import os
import sys
from pathlib import PurePath
from typing import Any

import click

from tune_resume._cli import flags, options
from tune_resume._cli.common import PROBLEM, launch_option, reading, reported
from tune_resume._cli.screen import Screen
from tune_resume._cli.views.experiment import show_experiment
from tune_resume._common.messages import label_of
from tune_resume._experiment.locate import find_experiment
from tune_resume._experiment.progress import Progress
from tune_resume._plan.plan import Choices
from tune_resume.errors import ResumeError, did_you_mean

logger = logging.getLogger("tune_resume")


def _check_total(context: object, option: object, number: int | None) -> int | None:
    if number is not None and number < 1 and number != -1:
        raise click.BadParameter(f"{number} is no total. Give the new total, or -1 for no end.")
    return number


def _check_address(context: object, option: object, address: str | None) -> str | None:
    if address and address.startswith(("ray://", "http://", "https://")):
        raise click.BadParameter(
            "the driver must run on a node of the cluster: give HOST:PORT or 'auto' there. "
            "From outside it, use `ray job submit -- tune-resume resume URI`."
        )
    return address


@click.command()
@click.argument("path", is_eager=True)  # --config and --stop are read against the experiment
@launch_option
@options.choices_options
@flags.allowed_options
@flags.code_option
@click.option(
    "--stop",
    multiple=True,
    metavar="KEY=LIMIT",
    callback=options.parse_stop,
    help="A new stopping rule, such as training_iteration=20. Repeatable.",
)
@click.option("--num-samples", type=int, callback=_check_total, help="The new total, or -1 for no end.")
@click.option(
    "--time-budget-s",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="A new budget, from now.",
)
@click.option("--max-concurrent-trials", type=click.IntRange(1), metavar="N", help="How many run at once.")
@click.option(
    "--resources",
    multiple=True,
    metavar="NAME=AMOUNT",
    callback=options.parse_resources,
    help="What each trial reserves, such as cpu=1,gpu=0.5.",
)
@click.option(
    "--config",
    multiple=True,
    metavar="KEY=VALUE",
    callback=options.parse_config,
    help="An override for every trial that runs, such as env_config.path=/data. Repeatable.",
)
@options.checkpoint_options
@click.option("--reseed", is_flag=True, help="Give the trial that goes back new randomness.")
@click.option("--no-callbacks", is_flag=True, help="Drop your Tune callbacks, from now on.")
@click.option(
    "--import", "modules", multiple=True, metavar="MODULE", help="Import this first, for its registrations."
)
@click.option("--trainable", metavar="MODULE:NAME", help="The trainable, for an experiment without a record.")
@click.option("--registry", metavar="PATH", help="A saved ResumeRegistry, whose registrations win.")
@click.option(
    "--address", metavar="HOST:PORT", callback=_check_address, help="The Ray cluster to run on, or 'auto'."
)
@click.help_option("-h", "--help")  # before click 8.1.8, its own would wait for the eager PATH
def resume(
    path: str,
    launch: int | None,
    choices: Choices,
    no_callbacks: bool,
    modules: tuple[str, ...],
    trainable: str | None,
    registry: str | None,
    address: str | None,
    **changes: object,
) -> None:
    """Resume it, and show a summary at the end.

    --trial and --checkpoint take one trial back first, finished or not.

    This runs the experiment's code and loads its pickles: resume only what you trust.
    """
    with reported():
        experiment = find_experiment(path)  # before the seconds that Ray takes to import
        logger.addHandler(_ScreenHandler())
        logger.propagate = False
        sys.path.insert(0, os.getcwd())  # as under `python -m`
        for module in modules:
            _imported(module, "--import")

        _fit(
            path,
            address,
            registry,
            launch=launch,
            trainable=trainable and _find_trainable(trainable),
            callbacks=[] if no_callbacks else None,
            resume_unfinished=choices.resume_unfinished,
            resume_errored=choices.resume_errored,
            restart_errored=choices.restart_errored,
            **changes,
        )
        Screen().say()
        with reading(path):
            overview = show_experiment(Progress.read(experiment))

    if not overview.is_fine:
        raise SystemExit(PROBLEM)


def _fit(path: str, address: str | None, registry: str | None, **arguments: Any) -> None:
    import ray
    from ray.tune import TuneError

    from tune_resume.registry import ResumeRegistry
    from tune_resume.restore import safe_restore

    if address:  # first, because taking an experiment over may start a local Ray
        try:
            ray.init(address=address)
        except (ConnectionError, ValueError) as error:
            raise ResumeError(f"Cannot connect to Ray at {address}: {error}") from error
    try:
        safe_restore(path, registry=ResumeRegistry.load(registry) if registry else None, **arguments).fit()
    except (TuneError, ray.exceptions.RayError) as error:  # such as a trial's, under fail_fast="raise"
        message = f"Tune stopped: {error}\nSee `tune-resume doctor` for the trials' errors."
        raise ResumeError(message) from error


def _find_trainable(name: str) -> object:
    """Return the object that "module:name" means, or a registered name as it is."""
    module_name, colon, attribute = name.partition(":")
    if not colon:
        return name
    module = _imported(module_name, "--trainable")
    if not hasattr(module, attribute):
        message = f"{module_name} has no {attribute!r}.{did_you_mean(attribute, dir(module))}"
        raise click.BadParameter(message, param_hint="--trainable")
    return getattr(module, attribute)


def _imported(name: str, option: str) -> object:
    """Import a module that `option` gave by its name or by its file's relative path."""
    try:
        return importlib.import_module(".".join(PurePath(name.removesuffix(".py")).parts))
    except Exception as error:  # the user's module may raise anything
        message = f"cannot import {name!r}: {error!r}. Give a module that imports from this folder."
        raise click.BadParameter(message, param_hint=option) from error


class _ScreenHandler(logging.Handler):
    """A handler that prints the library's log messages as the command prints its own."""

    def emit(self, record: logging.LogRecord) -> None:
        Screen(stderr=True).say(record.getMessage(), label=label_of(record))
