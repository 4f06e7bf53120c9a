"""`resume_or_build`: the promise of a resume for a training loop without Tune."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from pyarrow.fs import FileSystem

from tune_resume._loop.launch import begin
from tune_resume._loop.request import LoopRequest
from tune_resume._loop.train_hooks import hooked_algorithm
from tune_resume._plan.going_back import GoingBack
from tune_resume._ray import contract
from tune_resume._ray.job import refuse_ray_client
from tune_resume._record.attempt import Carried
from tune_resume._record.folder import Folder
from tune_resume._rllib.hints import Algorithm, AlgorithmConfig
from tune_resume._rllib.internals import class_of
from tune_resume._rllib.metrics import Mode
from tune_resume._rllib.state.internals import is_config
from tune_resume._run.signals.grace_period import GracePeriod
from tune_resume._run.signals.handlers import users_handlers
from tune_resume._worker.bundle import Bundle
from tune_resume.callback import RegistryCallback
from tune_resume.errors import ResumeError
from tune_resume.registry import ResumeRegistry


@contextlib.contextmanager
def resume_or_build(
    config: AlgorithmConfig,
    path: str | os.PathLike[str],
    *,
    checkpoint_frequency: int = 0,
    num_to_keep: int | None = None,
    start_from: str | os.PathLike[str] | None = None,
    checkpoint: str | int | None = None,
    reseed: bool = False,
    metric: str | None = None,
    mode: str | None = None,
    storage_filesystem: FileSystem | None = None,
    registry: ResumeRegistry | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    metrics: Mode = "sanitize",
    checkpoint_every_s: float | None = 600,
    state: Carried = "whole",
    strict: bool = False,
    save_within_s: GracePeriod = None,
    keep_all_state: bool = False,
) -> Iterator[Algorithm]:
    """Build an algorithm for a `with` block, or get it back whole from an earlier run of the script.

    It is saved as a `train()` begins, if a save is due or a signal has come, and when the block ends
    normally. Attributes that the loop has put on it come back too. The arguments from `registry` on are
    those of `RegistryCallback`.

    Args:
        config: The `AlgorithmConfig`. It may change between runs wherever `safe_restore(config=...)` could.
        path: The folder or URI that keeps this run.
        checkpoint_frequency: Save at every so many iterations, and not by the clock.
        num_to_keep: How many checkpoints to keep.
        start_from: An RLlib checkpoint to begin with, until `path` has one of its own.
        checkpoint: Go back to this iteration, or to the "best". Later runs that ask the same go on instead.
        reseed: Go on with new randomness. That also happens only once.
        metric: The result that says what is best, also for `status` and the loaders.
        mode: "min" or "max".
        storage_filesystem: The filesystem that `path` is on.

    Yields:
        The `Algorithm`. It stays usable after the block, and stopping it is up to you.

    Raises:
        ResumeError: If an argument cannot be used, or the run cannot go on with this config.
        SystemExit: From `train()`, once it has saved after a signal: 143 for SIGTERM, and 0 for SIGUSR1.
        KeyboardInterrupt: From `train()`, once it has saved after Ctrl-C.
    """
    refuse_ray_client()
    for feature in ("recording", "resuming", "loop"):
        contract.require(feature)
    callback = RegistryCallback(
        registry,
        include=include,
        exclude=exclude,
        metrics=metrics,
        checkpoint_every_s=checkpoint_every_s,
        state=state,
        strict=strict,
        save_within_s=save_within_s,
        keep_all_state=keep_all_state,
    )
    request = LoopRequest(
        config=config,
        cls=_checked_class(config, checkpoint_frequency, num_to_keep),
        folder=Folder.at(path, storage_filesystem),
        options=callback.options,
        bundle=registry._bundle if registry else Bundle(),
        is_strict=callback.strict,
        handlers=users_handlers(),
        checkpoint_frequency=checkpoint_frequency or 0,
        num_to_keep=num_to_keep,
        metric=metric,
        mode=mode,
        going_back=GoingBack.of(None, checkpoint, reseed, metric, mode, once=True),
        start_from=start_from,
    )
    with contextlib.closing(begin(request)) as session, hooked_algorithm(session) as algorithm:
        yield algorithm


def _checked_class(config: AlgorithmConfig, frequency: object, num_to_keep: object) -> type[Algorithm]:
    """Return the class that `config` builds, or raise over every argument that cannot be used."""
    cls, problems = class_of(config) if is_config(config) else None, []
    if cls is None:
        problems.append(
            f"config is a {type(config).__name__} that names no algorithm. Pass one such as PPOConfig(), "
            "not yet built, or PPOConfig(algo_class=MyPPO) for a subclass."
        )
    if frequency is not None and not (type(frequency) is int and frequency >= 0):
        problems.append(f"checkpoint_frequency={frequency!r} cannot be used. Pass a number of iterations.")
    if num_to_keep is not None and not (type(num_to_keep) is int and num_to_keep > 0):
        problems.append(f"num_to_keep={num_to_keep!r} cannot be used. Pass a whole number above 0, or None.")
    if cls is None or problems:
        raise ResumeError(*problems)
    return cls
