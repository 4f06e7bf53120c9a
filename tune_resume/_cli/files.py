"""`tune-resume files` lists the files that the newest attempt recorded and those that it left out."""

import click

from tune_resume._cli.common import json_option, launch_option, reading, reported
from tune_resume._cli.screen import Screen, print_json, short_path
from tune_resume._common.wording import counted
from tune_resume._experiment.locate import find_record
from tune_resume._record.source import Source


@click.command()
@click.argument("path")
@launch_option
@json_option
def files(path: str, launch: int | None, as_json: bool) -> None:
    """List the recorded files, and those that were left out."""
    with reported(as_json), reading(path):
        record = find_record(path, launch)
        sources = [Source.read(digest, record.blobs) for digest in dict.fromkeys(record.latest.sources)]
        if as_json:
            print_json({"from": record.latest.number, "sources": list(map(_fields, sources))})
            return
        screen = Screen()
        if not sources:
            screen.say("No source is recorded: all the code was installed or stored by value.")
        for source in sources:
            _show(screen, source)


def _fields(source: Source) -> dict[str, object]:
    sizes = {name: size for name, (size, _) in source.files.items()}
    return {"origin": source.origin, "recorded": sizes, "left_out": source.left_out}


def _show(screen: Screen, source: Source) -> None:
    screen.say(f"{counted(len(source.files), 'file')} recorded from {short_path(source.origin)}", "bold")
    for name in source.files:
        screen.verbatim(f"  {name}")
    if source.left_out:
        screen.heading(f"{len(source.left_out):,} left out")
        screen.table(("file or folder", "why"), sorted(source.left_out.items()))
        screen.say("RegistryCallback(include=[...]) records one all the same.", indent=2)
