"""The `tune-resume` command. Only `resume` imports Ray."""

import click

from tune_resume._cli.clean import clean
from tune_resume._cli.diff import diff
from tune_resume._cli.doctor import doctor
from tune_resume._cli.files import files
from tune_resume._cli.fork import fork
from tune_resume._cli.requirements import requirements
from tune_resume._cli.resume import resume
from tune_resume._cli.status import status


@click.group(
    commands=[status, doctor, diff, files, requirements, resume, fork, clean],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="tune-resume")
def main() -> None:
    """Inspect, resume and fork Ray Tune and RLlib experiments.

    PATH is an experiment's folder or URI. Exit codes: 0 for fine, 1 for a problem found or failed trials,
    2 for wrong usage.
    """
