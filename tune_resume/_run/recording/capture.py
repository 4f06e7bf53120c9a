"""Record what a launching process runs: its registrations, artifacts, source and environment variables."""

import contextlib
import logging
import time
from collections.abc import Mapping
from dataclasses import replace

from tune_resume._code.project import capture_project
from tune_resume._common.containment import Containment, obstacle
from tune_resume._common.wording import quoted
from tune_resume._environment.withholding import Hider, credentials_of, find_secrets
from tune_resume._pickles.store import PickleStore
from tune_resume._ray import job
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record
from tune_resume._record.source import Reason, Source
from tune_resume._run.recording.attempts import artifact_origins, store_artifacts, worth_recording
from tune_resume._run.recording.environment import with_environment
from tune_resume._secrets import finding, references
from tune_resume._secrets.pickles import is_pickle
from tune_resume._worker import names
from tune_resume._worker.bundle import Bundle
from tune_resume._worker.registrations import Registrations

logger = logging.getLogger(__name__)

_WRITE_TRIES = 3


def with_this_process(
    attempt: Attempt,
    store: PickleStore,
    trainable: object,
    config: Mapping[str, object],
    registrations: Registrations,
    bundle: Bundle,
    keys: Mapping[str, str],
) -> tuple[Attempt, Source | None]:
    """Complete an attempt whose arguments are in `store`. Also returns the project's source, if any.

    `keys` are the API keys of the trackers, as `keys_of` returns them.
    """
    blobs = store.blobs
    registrations = worth_recording(registrations, trainable, attempt.run.trainable)
    store.put_registrations(registrations.entries)

    contained = Containment()
    missing = []
    with contained("The names in the config are not checked"):
        missing = names.missing(trainable, [config], may_import=False)
        store.warnings += map(names.explain, missing)
    for warning in store.warnings:
        obstacle(warning)

    stored, places = store_artifacts(store, Attempt())
    source = None
    with contained("The project's source is not recorded, so a resume needs it importable"):
        patterns = attempt.options["include"], attempt.options["exclude"]
        given = [*keys, *(credential.value for credential in credentials_of(blobs.folder))]
        source = capture_project(blobs, *patterns, skip=artifact_origins(stored), keys=given)
    sources = bundle.copy_sources(blobs)
    if source:
        sources.append(blobs.add(source.to_json()))

    attempt = replace(
        attempt,
        parts=store.digests,
        unrecorded=store.unrecorded,
        names=registrations.names(),
        unresolved=list(map(str, missing)),
        sources=sources,
        artifacts=stored,
        places=places,
    )
    with contained("The environment variables are not recorded, so a resume needs them set"):
        attempt = with_environment(attempt, blobs)

    attempt = fit_to_store(attempt, blobs, keys)
    for digest, data in list(blobs.unsaved.items()):  # the data of an argument that could not be recorded
        if is_pickle(data) and references.current().hide(data) != data:
            del blobs.unsaved[digest]
    return attempt, source


def fit_to_store(attempt: Attempt, blobs: Blobs, keys: Mapping[str, str]) -> Attempt:
    """Add this process's secrets to the current ones, and return the attempt without any of them."""
    secrets = references.current()
    of_job = finding.in_variables(job.variables(), attempt.environment.withheld_variables)
    find_secrets(attempt, blobs, secrets, [*finding.in_trackers(keys), *of_job], credentials_of(blobs.folder))
    return Hider(blobs, secrets).attempt(attempt)


def say_what_is_recorded(source: Source, folder: Folder) -> None:
    """Log how many of the project's files are recorded, and how many are left out."""
    reasons = list((source.left_out or {}).values())
    secret = sum(map(reasons.count, (Reason.SECRET, Reason.KEY, Reason.IGNORED_KEY, Reason.PRIVATE)))
    logger.info(
        "Recorded %s of the project's files and left out %s%s. To list them: tune-resume files %s",
        f"{len(source.files):,}",
        f"{len(reasons):,}",
        f" ({secret} as secret or private)" if secret else "",
        quoted(str(folder)),
    )


def write_attempt(record: Record, attempt: Attempt) -> None:
    """Add the attempt to the record, and try again if the storage fails."""
    for _ in range(_WRITE_TRIES - 1):
        with contextlib.suppress(OSError):
            return record.add(attempt)
        time.sleep(1)
    return record.add(attempt)
