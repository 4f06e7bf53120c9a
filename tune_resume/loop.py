"""`resume_or_build`: a training loop without Tune that can be resumed."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from pyarrow.fs import FileSystem

from tune_resume._loop.launch import begin
from tune_resume._loop.request import LoopRequest
from tune_resume._loop.train_hooks import hooked_algorithm
from tune_resume._plan.going_back import RewindRequest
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
    allow_other_ray: bool = False,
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
    """Build an algorithm for a `with` block, or get it back from an earlier run of the script.

    The algorithm is saved as a `train()` begins, if a save is due or a signal has come. It is also saved when
    the block ends normally, or just before the block calls `stop()`. The attributes that you put on the
    algorithm come back too.

    Example:
        ```python
        with resume_or_build(config, "~/runs/walker") as algo:
            while algo.iteration < 1000:
                algo.train()
        ```

    Args:
        config: An `AlgorithmConfig`, such as `PPOConfig(algo_class=MyPPO)` for a subclass. Between runs it
            may change in the ways that the `config` of `safe_restore` allows.
        path: The folder or URI that keeps this run.
        checkpoint_frequency: The iterations between checkpoints. With 0, `checkpoint_every_s` decides.
        num_to_keep: How many checkpoints to keep. With None, only those that were saved by the clock or on
            a signal are deleted, down to the newest two.
        start_from: Any RLlib checkpoint to begin with. It is ignored once `path` has a checkpoint. One that
            plain RLlib wrote also decides the learning rate, so change the rate only in the second run.
        checkpoint: Go back to this iteration, or to the "best". This happens once: a run that asks for the
            same as the run before it goes on from the newest checkpoint.
        reseed: Go on with new randomness. This also happens only once.
        metric: The result that decides what is best, also for `status`, `fork` and the loaders.
        mode: "min" or "max".
        allow_other_ray: As for `load_algorithm`.
        storage_filesystem: The `pyarrow.fs` filesystem that `path` is on.
        registry: As for `RegistryCallback`.
        include: As for `RegistryCallback`.
        exclude: As for `RegistryCallback`.
        metrics: As for `RegistryCallback`. It stays in force in the process after the block.
        checkpoint_every_s: As for `RegistryCallback`.
        state: As for `RegistryCallback`. With "off", your attributes do not come back.
        strict: As for `RegistryCallback`.
        save_within_s: As for `RegistryCallback`. A process that has not saved 6 s after that is ended.
        keep_all_state: As for `RegistryCallback`.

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
        going_back=RewindRequest.of(None, checkpoint, reseed, metric, mode, once=True),
        start_from=start_from,
        allow_other_ray=allow_other_ray,
    )
    with contextlib.closing(begin(request)) as session, hooked_algorithm(session) as algorithm:
        yield algorithm


def _checked_class(config: AlgorithmConfig, frequency: object, num_to_keep: object) -> type[Algorithm]:
    """Return the class that `config` builds, or raise over every argument that cannot be used."""
    problems = []
    cls = class_of(config) if is_config(config) else None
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
