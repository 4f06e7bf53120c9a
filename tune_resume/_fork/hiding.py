"""Keeps secrets out of a fork, also those that the original holds because an older release recorded it."""

import base64
import zlib
from collections.abc import Iterable
from dataclasses import replace

from tune_resume._checkpoints.state_files import STATE
from tune_resume._environment.withholding import Hider, credentials_of, find_secrets, secrets_of
from tune_resume._experiment.experiment import Experiment
from tune_resume._fork.contents import File
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.events import Point
from tune_resume._record.folder import Folder
from tune_resume._record.permissions import denied_by
from tune_resume._record.record import BLOBS, Record
from tune_resume._secrets.finding import in_tuner_file


class ForkHider:
    """Makes new versions of the files that hold a secret which this process knows, before any is copied."""

    def __init__(self, experiment: Experiment, attempt: Attempt, points: Iterable[Point]) -> None:
        self._experiment = experiment
        self._blobs = Blobs(experiment.record.blobs.folder)

        credentials = credentials_of(experiment.folder)
        if "tuner" in attempt.parts:
            credentials += in_tuner_file(self._blobs.get(attempt.parts["tuner"], "tuner"))
        self._secrets = secrets_of(attempt, experiment.folder)
        find_secrets(attempt, self._blobs, self._secrets, last=credentials)

        prefix = f"{BLOBS}/"
        stored = {name.removeprefix(prefix) for name in experiment.files if name.startswith(prefix)}
        self._hider = Hider(self._blobs, self._secrets, stored)
        self._attempt = self._hider.attempt(attempt)
        self._known = attempt.secrets
        self._states: dict[str, bytes] = {}  # by their checkpoints
        if self._secrets.hides_any:
            for point in points:
                self._hider.pickle(base64.b64decode(point.pickled_config))  # for the blobs that it names
                self._hide_state(point)

    def to_copy(self, files: Iterable[File]) -> list[File]:
        """Return the files that have no new version."""
        replaced = {f"{BLOBS}/{digest}" for digest in self._hider.replaced}
        replaced |= {f"{checkpoint}/{STATE}" for checkpoint in self._states}
        return [file for file in files if file.name not in replaced]

    def hide_in_log(self, lines: bytes) -> bytes:
        return self._secrets.keys.hide(lines)

    def write_state(self, point: Point, target: Folder) -> Point:
        """Write the new version of a checkpoint's carried state, if it has one, and return its point."""
        data = self._states.get(str(point.checkpoint))
        if not data:
            return point
        target.write(f"{point.checkpoint}/{STATE}", data)
        return replace(point, files=point.files | {STATE: len(data)})

    @property
    def checksums(self) -> dict[str, dict[str, int]]:
        """The checksums of the checkpoints' files, as the fork has them."""
        checksums = dict(self._experiment.checksums)
        for checkpoint, data in self._states.items():
            checksums[checkpoint] = checksums.get(checkpoint, {}) | {STATE: zlib.crc32(data)}
        return checksums

    def add_attempt(self, record: Record, baseline: bytes) -> None:
        """Give the fork's record its first attempt, and the new blobs."""
        digest = record.blobs.add(self._hider.baseline(baseline))
        record.blobs.unsaved |= self._blobs.unsaved
        if self._blobs.folder.is_local:
            record.blobs.denied = denied_by(map(self._blobs.folder.path, self._hider.replaced))
        used = {name: place for name, place in self._secrets.places.items() if name in self._secrets.used}
        record.add(replace(self._attempt, baseline=digest, secrets=self._known | used))

    def _hide_state(self, point: Point) -> None:
        if STATE not in point.files:
            return
        checkpoint = str(point.checkpoint)
        data = self._experiment.folder.read(f"{checkpoint}/{STATE}") or b""
        crc = self._experiment.checksums.get(checkpoint, {}).get(STATE)
        if len(data) == point.files[STATE] and crc in (None, zlib.crc32(data)):  # copying reports any damage
            hidden = self._secrets.hide(data)
            if hidden != data:
                self._states[checkpoint] = hidden
