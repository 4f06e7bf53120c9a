"""`tune-resume export` calls `export_agent`."""

from typing import Any

import click

from tune_resume import exporting
from tune_resume._cli.common import launch_option, reading, reported
from tune_resume._cli.options import checkpoint_options
from tune_resume._cli.screen import Screen, short_path


@click.command()
@click.argument("path")
@click.argument("file")
@launch_option
@checkpoint_options
@click.option("--policy-id", metavar="ID", help="Which policy, if there are several.")
@click.option("--agent-id", metavar="ID", help="Whose filters to use. Default: the policy's first agent.")
@click.option(
    "--observations",
    type=click.Choice(["bare", "wrapped"], False),
    help="What the file takes, if the env was normalized by a wrapper. Default: bare.",
)
@click.option("--allow-other-ray", is_flag=True, help="Take another release's checkpoint without samples.")
def export(path: str, file: str, checkpoint: str | int | None, **choice: Any) -> None:
    """Write a trained agent as an ONNX file, which needs no Ray.

    FILE ends with .onnx. This runs the recorded code.
    """
    with reported(), reading(path):
        exporting.export_agent(
            path, file, checkpoint="latest" if checkpoint is None else checkpoint, **choice
        )
    Screen().say(f"Wrote {short_path(file)}.")
