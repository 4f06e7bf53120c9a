"""`tune-resume plot` draws an experiment's learning curves into a file."""

import importlib.util
from pathlib import Path

import click

from tune_resume._cli.common import launch_option, reading, reported
from tune_resume._cli.reports.overview import TrialOverview, overview_of, with_searched_values
from tune_resume._cli.screen import Screen, short_path, short_value
from tune_resume._common.nested import flattened
from tune_resume._common.wording import counted
from tune_resume._experiment.catalog import Catalog
from tune_resume._experiment.choice import CheckpointChoice
from tune_resume._experiment.locate import find_experiment
from tune_resume._experiment.progress import Progress
from tune_resume._experiment.trial_status import sample_result
from tune_resume._plot.curves import curves_of
from tune_resume.errors import ResumeError, did_you_mean

_MOST_VALUES = 2  # of a trial's searched ones, in the legend


def _check_output(context: object, _: object, file: Path | None) -> Path | None:
    if file and file.suffix.lower() not in (".png", ".svg"):
        raise click.BadParameter(f"{str(file)!r} names no kind of picture. End it with .png or .svg.")
    return file and file.expanduser()


@click.command()
@click.argument("path")
@launch_option
@click.option("--metric", metavar="KEY", help="The metric to draw. Default: the one that status shows.")
@click.option("--trial", metavar="ID", help="Draw only this trial, or the 'best'.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_check_output,
    help="The PNG or SVG file to write. Default: the experiment's name with .png, in this folder.",
)
def plot(path: str, launch: int | None, metric: str | None, trial: str | None, output: Path | None) -> None:
    """Draw the learning curves, with the checkpoints, interruptions and abandoned branches."""
    with reported():
        if not importlib.util.find_spec("matplotlib"):
            raise ResumeError("plot needs matplotlib. Install it with: pip install 'tune-resume[plot]'")
        from tune_resume._plot import drawing

        with reading(path):
            progress = Progress.read(find_experiment(path), launch)
            experiment = progress.experiment
            overview = overview_of(progress, metric)
            metric = overview.metric
            curves = curves_of(progress, metric) if metric else []
            if trial is not None:
                chosen = CheckpointChoice(trial, metric=metric).trial_in(Catalog.of(experiment))
                curves = [curve for curve in curves if curve.trial == chosen.id]
            if not metric or not curves:
                hint = did_you_mean(metric, flattened(sample_result(experiment))) if metric else ""
                raise ResumeError(
                    f"{experiment.folder} has no number for {metric or 'any metric'!r} to draw.{hint} "
                    "Pass another --metric, or wait for a result."
                )

            drawn = {curve.trial for curve in curves}
            best_first = {
                item.id: item for item in (*overview.ranked(), *overview.trials) if item.id in drawn
            }
            coloured = with_searched_values(list(best_first.values())[: len(drawing.COLOURS)], experiment)

        title = f"{experiment.folder.name}: {counted(len(curves), 'trial')}"
        if len(coloured) < len(curves):
            title += f", the {'best' if overview.mode else 'highest'} {len(coloured)} in colour"
        file = output or Path(f"{experiment.folder.name}.png")
        try:
            drawing.draw(curves, {item.id: _name_of(item) for item in coloured}, title, metric, file)
        except OSError as error:
            raise ResumeError(f"Cannot write {file}: {error.strerror}. Pass another --output.") from error
    Screen().say(f"Wrote {short_path(str(file))}.")


def _name_of(trial: TrialOverview) -> str:
    values = [f"{key}={short_value(value)}" for key, value in trial.searched.items()]
    return "  ".join([trial.id, *values[:_MOST_VALUES]])
