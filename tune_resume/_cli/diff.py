"""`tune-resume diff` compares recorded source with the project or another attempt, or exports it."""

from pathlib import Path

import click

from tune_resume._cli.common import attempt_numbered, json_option, launch_option, reading, reported
from tune_resume._cli.screen import Screen, print_json, short_path
from tune_resume._code.comparison import Difference, compare, export
from tune_resume._common.wording import counted
from tune_resume._experiment.locate import find_record

_LINE_STYLES = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("path")
@launch_option
@click.option("--from", "old", type=int, metavar="ATTEMPT", help="The recorded side. Default: the newest.")
@click.option(
    "--to", "new", type=int, metavar="ATTEMPT", help="The other side. Default: the project on disk."
)
@click.option(
    "--project",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Where the project is now, if it has moved.",
)
@click.option(
    "--export",
    "destination",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the recorded source to this new or empty folder.",
)
@json_option
def diff(
    path: str,
    launch: int | None,
    old: int | None,
    new: int | None,
    project: Path | None,
    destination: Path | None,
    as_json: bool,
) -> None:
    """Compare the recorded source with the project, or export it."""
    if sum(option is not None for option in (new, project, destination)) > 1:
        raise click.UsageError("--to, --project and --export exclude each other. Give one of them.")
    if new is not None and old is None:
        raise click.UsageError("--to needs --from: name both attempts.")

    with reported(as_json), reading(path):
        record = find_record(path, launch)
        attempt = attempt_numbered(record, old, "--from")
        if destination:
            destination = destination.expanduser().resolve()
            files = export(record, attempt, destination)
            if as_json:
                print_json({"from": attempt.number, "exported_to": str(destination), "files": files})
            else:
                where = short_path(destination.as_posix())
                Screen().say(f"Wrote {counted(len(files), 'file')} of attempt {attempt.number} to {where}.")
            return

        other = None if new is None else attempt_numbered(record, new, "--to")
        differences = compare(record, attempt, other, project)
        if as_json:
            print_json({"from": attempt.number, "to": new, "differences": differences})
        else:
            _show(differences, attempt.number, "the project on disk" if new is None else f"attempt {new}")


def _show(differences: list[Difference], old: int, new: str) -> None:
    screen = Screen()
    for difference in differences:
        if not difference.patch:
            kind = "binary or large" if difference.patch is None else "empty"
            screen.verbatim(f"The {kind} file {difference.file} was {difference.change}.", "bold")
            continue
        for line in difference.patch.split("\n")[:-1]:
            screen.verbatim(line, "bold" if line[:4] in ("--- ", "+++ ") else _LINE_STYLES.get(line[:1], ""))
    # Standard output must stay a valid patch.
    Screen(stderr=True).say(f"Between attempt {old} and {new}: {counted(len(differences), 'changed file')}.")
