"""Hand an attempt's actors their setup, through the environment variables that they start with."""

import contextlib
import dataclasses
import functools
import os
import zlib
from collections.abc import Callable, Mapping

from ray import cloudpickle

from tune_resume._environment.packages import has_met_other_ray
from tune_resume._ray import hook, job, registry
from tune_resume._record.record import Record
from tune_resume._rllib.release_internals import read_other_releases
from tune_resume._rllib.workers import pin_overrides
from tune_resume._run.stalls.stacks import offer_stacks
from tune_resume._run.worker_steps import prepare_actor, unblock_for_children
from tune_resume._trainables.options import Options
from tune_resume._worker.setup import Setup

_HASH_SEED = "PYTHONHASHSEED"


def variables_for_actors(
    setup: Setup,
    record: Record,
    options: Options,
    overrides: Mapping[str, object],
    exits: contextlib.ExitStack,
    is_stopping: Callable[[], bool] = lambda: False,
) -> dict[str, str]:
    """Return the variables that make an actor install `setup`. They hold until `exits` closes."""
    attempt = record.latest
    prefix = options.kv.prefix
    is_resume = bool(setup.resumed_at)
    late_steps = (unblock_for_children, *setup.late_steps)
    if attempt.options["stalled_after"]:
        late_steps = (offer_stacks, *late_steps)
    if overrides and attempt.run.rllib:
        late_steps = (functools.partial(pin_overrides, cloudpickle.dumps(overrides)), *late_steps)
    if attempt.run.rllib and has_met_other_ray(record.attempts):
        late_steps = (read_other_releases, *late_steps)

    setup = dataclasses.replace(
        setup,
        registry_prefix=prefix,
        early_steps=(functools.partial(prepare_actor, attempt.options, options, is_resume),),
        late_steps=late_steps,
    )
    exits.enter_context(registry.published(prefix, setup.registrations.shared, is_stopping))
    return _hash_seed(record) | hook.export(setup.for_workers(), is_optional=not is_resume, prefix=prefix)


def _hash_seed(record: Record) -> dict[str, str]:
    """Return the variable that gives all of an experiment's actors one order of sets, unless it is set.

    RLlib batches agents in that order, mapping functions hash the ids of episodes, and a set-up may number
    its labels in the order of a set.
    """
    chosen = job.variables().get(_HASH_SEED) or os.environ.get(_HASH_SEED)
    if chosen or record.latest.options["state"] == "off":
        return {}
    return {_HASH_SEED: str(zlib.crc32(record.attempts[0].launch_key.encode()))}
