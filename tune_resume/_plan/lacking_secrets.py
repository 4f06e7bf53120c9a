"""Finds the secrets and withheld variables that a resume needs, and that this process does not have."""

import base64
import contextlib
import os
from collections.abc import Collection, Iterable, Iterator

from tune_resume._checkpoints.names import PIECES, index_of, variables_piece
from tune_resume._checkpoints.state_files import STATE, VARIABLES
from tune_resume._environment.variables import how_to_change
from tune_resume._environment.withholding import secrets_named_in
from tune_resume._experiment.experiment import Experiment
from tune_resume._plan.problems import Problem, replaced_parts
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.entries import read_snapshot
from tune_resume._record.events import Point, Snapshot
from tune_resume._secrets.references import Secrets
from tune_resume.errors import DamagedRecord

_WITH_CALLBACKS = ("tuner", "callbacks")


def lacking_secrets(
    experiment: Experiment, secrets: Secrets, points: Collection[Point] = (), supplied: Collection[str] = ()
) -> Iterator[Problem]:
    """Yield a problem for each secret that is needed and has no value.

    The trials go on from `points`, and `supplied` names the arguments that the caller passes again.
    """
    last = experiment.latest
    if not last or secrets.places.keys() <= secrets.values.keys():
        return
    blobs = experiment.record.blobs
    parts = () if last.loop else last.parts.keys() - replaced_parts(last, supplied)
    holders = holders_among(last, blobs, secrets, parts)

    stored = blobs.folder.sizes()
    with contextlib.suppress(DamagedRecord):  # which is reported as such
        for holder, data in _pickles_to_load(experiment, points, with_callbacks="callbacks" not in supplied):
            for name in secrets_named_in(data, blobs, stored):
                holders.setdefault(name, holder)
    holders |= dict.fromkeys(last.environment.needed_variables, "the trials read it")
    yield from problems_with(holders, secrets)


def holders_among(attempt: Attempt, blobs: Blobs, secrets: Secrets, parts: Iterable[str]) -> dict[str, str]:
    """Return the secrets that some of an attempt's parts need, each with the words for its holder."""
    holders: dict[str, str] = {}
    if secrets.places.keys() <= secrets.values.keys():
        return holders
    stored = {*blobs.unsaved, *blobs.folder.sizes()}
    places = secrets.places.items()
    required = {name for name, place in places if place.get("is_hidden") and not place.get("is_optional")}
    for part in sorted(parts):
        with contextlib.suppress(DamagedRecord):  # which is reported as such
            names = secrets_named_in(blobs.get(attempt.parts[part], part), blobs, stored)
            if part in _WITH_CALLBACKS:
                names &= required
            noun = "callbacks" if part == "tuner" else part
            holders |= dict.fromkeys(names, f"it is in the recorded {noun}")
    return holders


def problems_with(holders: dict[str, str], secrets: Secrets) -> Iterator[Problem]:
    """Yield a problem for each of these secrets that has no value."""
    for name in sorted(holders.keys() - secrets.values.keys()):
        place = secrets.places.get(name, {})
        files = place.get("files", [])[:1]
        remedy = f"Set the environment variable {name}"
        if place.get("check"):
            remedy += " to the value that it had"
        if files:
            remedy += f", or put {files[0]} back as it was"
        if place.get("check") and (name in os.environ or any(map(os.path.exists, files))):
            text = f"{name} has another value than it had, and {holders[name]}. {remedy}. "
            text += how_to_change(name)
        else:
            text = f"The value of {name} is kept out of the record, and {holders[name]}. {remedy}."
        yield Problem("problem", "environment", text)


def _pickles_to_load(
    experiment: Experiment, points: Collection[Point], with_callbacks: bool
) -> Iterator[tuple[str, bytes]]:
    """Yield the pickles of state that a resume from `points` loads, each after the words for its holder."""
    if not experiment.loop:
        for text in {point.pickled_config for point in points}:
            yield "a trial's config holds it", base64.b64decode(text)

    checkpoints = {point.checkpoint: point.files for point in points if point.checkpoint}
    for checkpoint, files in checkpoints.items():
        folder = experiment.folder / checkpoint
        if inside := files.keys() & {STATE, VARIABLES}:
            data = folder.read(inside.pop())
        else:
            data = (folder.parent / PIECES).read(variables_piece(index_of(checkpoint)))
        yield "a checkpoint holds it", data or b""

    newest: list[Snapshot] = [snapshot for _, snapshot in experiment.snapshots[-1:]]
    newest += experiment.searcher_snapshots[-1:]
    for snapshot in newest:
        yield "the search holds it", read_snapshot(experiment.record, snapshot) or b""
    if with_callbacks:
        for snapshot in experiment.callback_snapshots[-1:]:
            yield "a callback's state holds it", read_snapshot(experiment.record, snapshot) or b""
