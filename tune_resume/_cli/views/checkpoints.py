"""Prints the checkpoints of one trial."""

import posixpath

from rich import filesize

from tune_resume._cli.reports.checkpoint_list import CheckpointList
from tune_resume._cli.screen import Screen, print_json, short_number, short_path
from tune_resume._common.wording import counted


def show_checkpoints(listing: CheckpointList, as_json: bool) -> None:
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
            short_number(saved.metric),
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
