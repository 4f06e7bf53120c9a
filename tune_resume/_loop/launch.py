"""Begin a run of a loop: take the lease, plan, record this process and repair the folder."""

import logging
import os
import sys
from dataclasses import replace

from tune_resume._common import generators
from tune_resume._common.containment import refusing_obstacles
from tune_resume._common.wording import listed
from tune_resume._environment.withholding import secrets_of
from tune_resume._loop.other_ray import try_checkpoint
from tune_resume._loop.preparation import PreparedLoop, prepare, refuse_other_folders
from tune_resume._loop.request import LoopRequest
from tune_resume._loop.session import LoopSession
from tune_resume._loop.source import changed_files
from tune_resume._pickles.store import PickleStore
from tune_resume._plan.lacking_secrets import lacking_secrets
from tune_resume._plan.problems import refuse_over
from tune_resume._ray import registry
from tune_resume._ray.job import start_ray
from tune_resume._ray.standalone import storage_at
from tune_resume._record.attempt import Attempt, Requested, RunSummary
from tune_resume._record.folder import storage_errors
from tune_resume._record.lease import Lease, refuse_if_running_here
from tune_resume._record.record import Record
from tune_resume._record.source import Source
from tune_resume._rllib.defaults import defaults_among
from tune_resume._rllib.internals import is_multi_agent
from tune_resume._run.recording.attempts import next_attempt
from tune_resume._run.recording.capture import say_what_is_recorded, with_this_process, write_attempt
from tune_resume._run.recording.environment import changed_by_the_shell
from tune_resume._run.signals.handlers import leaving_on_sigterm
from tune_resume._secrets import references
from tune_resume._worker.registrations import Registrations
from tune_resume._worker.setup import Setup

logger = logging.getLogger(__name__)

_EDITED = "These files have changed since the last run. The new versions run, and are recorded:"
_NO_HASH_SEED = (
    "RLlib orders agents by their hashes, which differ in each process, so a resume of this loop "
    "may not be exact. To make it so, start the script with PYTHONHASHSEED=0 every time."
)


def begin(request: LoopRequest) -> LoopSession:
    """Return the session of this run, which is recorded and has yet to build its algorithm."""
    folder = request.folder
    with storage_errors(folder):
        refuse_other_folders(request)
        refuse_if_running_here(folder)

    with generators.kept():  # the script may have seeded them, and starting Ray draws numbers
        start_ray()
        with leaving_on_sigterm(request.handlers), storage_errors(folder):
            lease = Lease(folder)
            try:
                record = Record.read(folder)
                with references.using(secrets_of(record.latest if record else Attempt(), folder)):
                    return _record_and_repair(request, lease)
            except BaseException:
                lease.release()
                raise


def _record_and_repair(request: LoopRequest, lease: Lease) -> LoopSession:
    prepared = prepare(request)
    folder = request.folder
    record = prepared.experiment.record
    last = prepared.experiment.latest
    refuse_over(lacking_secrets(prepared.experiment, references.current(), prepared.plan.starting_points))
    if last:
        refuse_over(changed_by_the_shell(last, record.blobs))

    storage = storage_at(folder.parent.root, folder.name, folder.filesystem)  # before the project is packed
    registry.follow_current_job()
    request.bundle.apply_here()
    try_checkpoint(request, prepared)
    with refusing_obstacles(request.is_strict):
        registrations = Registrations.capture() | request.bundle.registrations
        attempt, source = _new_attempt(request, prepared, registrations)
    write_attempt(record, attempt)
    if source and not last:
        say_what_is_recorded(source, folder)

    notes = list(prepared.notes)
    if last and (edited := changed_files(last, attempt, record.blobs)):
        notes.append(listed(_EDITED, edited, most=15))
    has_hash_seed = os.environ.get("PYTHONHASHSEED", "").isdigit()
    if not has_hash_seed and is_multi_agent(request.config) and request.carries_state:
        notes.append(_NO_HASH_SEED)
    for note in notes:
        logger.warning("%s", note)

    setup = Setup.of(attempt, record.blobs, dict.fromkeys(attempt.sources, True))
    setup = replace(setup, registrations=registrations, launched=attempt.sources[-1] if source else "")
    return LoopSession(request, prepared, lease, storage, setup)


def _new_attempt(
    request: LoopRequest, prepared: PreparedLoop, registrations: Registrations
) -> tuple[Attempt, Source | None]:
    """Return this run's entry in the record, and the project's source if there is any."""
    experiment = prepared.experiment
    store = PickleStore(experiment.record.blobs)
    config = request.config.to_dict()
    store.put("trainable", request.cls)
    store.put("param_space", config)  # which stores the artifacts in it, for the loaders
    store.warnings.clear()  # the script makes both again, whether or not they pickle

    went_back = prepared.went_back
    script = getattr(sys.modules["__main__"], "__file__", None)
    start = [f"started from {prepared.starting_point}"] if prepared.starting_point else []
    attempt = replace(
        next_attempt(experiment, store),
        kind="resume" if experiment.latest else "launch",
        run=RunSummary(
            trainable=request.cls.__name__,
            rllib=True,
            metric=request.metric or "",
            mode=request.mode or "",
            total_trials=1,
            space=prepared.settings.values,
            defaults=defaults_among(request.cls, config),
            checkpoint_frequency=request.checkpoint_frequency,
        ),
        requested=Requested(
            changes=[*start, *went_back.changes, *map(str, prepared.changed.values())],
            rewind=went_back.rewind,
            rewind_asked=went_back.asked,
        ),
        options=request.options,
        loop=os.path.abspath(script) if script else "<interactive>",
    )
    return with_this_process(attempt, store, request.cls, config, registrations, request.bundle, {})
