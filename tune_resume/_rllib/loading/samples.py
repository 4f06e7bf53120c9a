"""The samples in a checkpoint: a few inputs of each policy, with what the policy made of them.

A loader under another release compares with them. They come from the checkpoint as it was written, loaded in
a fork of the saving process: whatever the user's constructors and forward passes change, the run sees none
of it.
"""

import contextlib
import copy
import functools
import gc
import os
import pickle
import platform
import signal
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict

import numpy
import psutil
import ray

from tune_resume._checkpoints.state_files import SAMPLES
from tune_resume._common import generators
from tune_resume._common.containment import ignored
from tune_resume._ray import forks, registry
from tune_resume._rllib.hints import AlgorithmConfig, Policy, RLModule
from tune_resume._rllib.loading import acting, internals
from tune_resume._rllib.loading.observations import draw

TOLERANCE = 1e-4  # a number may differ by this much, plus as much times its size
_STEPS = 3
_LONGEST_S = 20
_COPIES = 3  # of the checkpoint, for which the memory must have room


class Step(TypedDict):
    """One step of an agent, in plain containers and arrays."""

    observation: Any
    inputs: Any  # what the connectors gave the policy
    outputs: Any
    action: Any


class Episode(TypedDict):
    """A few steps of one policy."""

    agent_id: object
    steps: list[Step]


class Samples(TypedDict):
    """What the file holds."""

    ray: str
    python: str
    episodes: dict[str, Episode]  # by policy


def read_samples(checkpoint: Path) -> Samples | None:
    """Return a checkpoint's samples, or None if it has none."""
    file = checkpoint / SAMPLES
    return pickle.loads(file.read_bytes()) if file.exists() else None


class Sampler:
    """Adds samples to the checkpoints of one algorithm, if it uses torch."""

    def __init__(self) -> None:
        self._tries = 2 if sys.platform == "linux" else 0  # that may time out; elsewhere a fork is unsafe

    @contextlib.contextmanager
    def adding_to(self, checkpoint: Path, config: AlgorithmConfig) -> Iterator[None]:
        """Write the samples while the block runs. A policy that fails has none."""
        child = None
        if self._tries and config.framework_str == "torch":
            with ignored():
                child = self._start(checkpoint)
        try:
            yield
        finally:
            if child:
                with contextlib.suppress(ChildProcessError):  # the process may have its children reaped
                    _, status = os.waitpid(child, 0)
                    self._tries -= os.waitstatus_to_exitcode(status) == -signal.SIGALRM
                (checkpoint / f"{SAMPLES}.new").unlink(missing_ok=True)

    @functools.cached_property
    def _registered(self) -> registry.Entries:
        """The names that an old-stack policy may need as it is built."""
        return {key: data for key, data in registry.read().items() if key[0] not in ("trainable", "env")}

    def _start(self, checkpoint: Path) -> int | None:
        size = sum(file.stat().st_size for file in checkpoint.rglob("*"))
        if psutil.virtual_memory().available < _COPIES * size:
            return None
        registered = self._registered
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of threads, which can at worst make the child time out
            child = os.fork()
        if child:
            return child
        try:
            _isolate()
            forks.cut_off(registered)
            _write(checkpoint)
        finally:
            os._exit(0)


def _isolate() -> None:
    """Keep a forked process away from all that it shares with its parent, and limit its time."""
    gc.disable()  # a finalizer might delete what the parent still uses
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGALRM})
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_LONGEST_S)
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in os.listdir("/proc/self/fd"):  # not closed, or new files would get their numbers
        os.dup2(nothing, int(descriptor))
    sys.modules["torch"].set_num_threads(1)  # its pool of threads is gone


def _write(checkpoint: Path) -> None:
    samples = Samples(ray=ray.__version__, python=platform.python_version(), episodes={})
    for policy_id, folder in internals.policy_folders(checkpoint).items():
        with ignored():
            samples["episodes"][policy_id] = _episode_of(checkpoint, folder)
            new = checkpoint / f"{SAMPLES}.new"
            new.write_bytes(pickle.dumps(samples, protocol=4))
            new.replace(checkpoint / SAMPLES)


def _episode_of(checkpoint: Path, folder: Path) -> Episode:
    policy = internals.build_policy(folder)
    agent = acting.agent_for(policy, checkpoint, folder.name, acting.ANY_AGENT)
    random = numpy.random.default_rng(0)
    observations = [draw(agent.observation_space, random, agent.typical_observation()) for _ in range(_STEPS)]
    return Episode(agent_id=agent.agent_id, steps=_play(agent, observations))


def _play(agent: acting.PlainAgent, observations: list[object]) -> list[Step]:
    inputs: list[object] = []
    agent.on_inputs = lambda batch: inputs.append(internals.as_arrays(batch))
    steps = []
    agent.reset()
    with generators.kept(seed=0):
        for number, observation in enumerate(observations):
            action = agent.act(copy.deepcopy(observation), reward=number / 2)
            outputs = _outputs_of(agent.policy, inputs[-1])
            steps.append(Step(observation=observation, inputs=inputs[-1], outputs=outputs, action=action))
    agent.on_inputs = None
    agent.reset()
    return steps


def _outputs_of(policy: Policy | RLModule, inputs: object) -> object:
    with generators.kept(seed=0):
        return internals.as_arrays(internals.scores(policy, copy.deepcopy(inputs)))


def policy_differs(policy: Policy | RLModule, episode: Episode) -> bool:
    """Tell whether a policy makes anything else of the stored inputs."""
    return not all(agree(_outputs_of(policy, step["inputs"]), step["outputs"]) for step in episode["steps"])


def agent_differs(agent: acting.PlainAgent, episode: Episode) -> bool:
    """Tell whether an agent, with its connectors, makes anything else of the stored observations."""
    stored = episode["steps"]
    played = _play(agent, [step["observation"] for step in stored])
    return not all(
        agree([new["outputs"], new["action"]], [old["outputs"], old["action"]])
        for new, old in zip(played, stored, strict=True)
    )


def agree(first: object, second: object) -> bool:
    """Tell whether two nests of arrays are the same: integers exactly, and floats within the tolerance."""
    import tree

    firsts = list(map(numpy.asarray, tree.flatten(first)))
    seconds = list(map(numpy.asarray, tree.flatten(second)))
    if [array.shape for array in firsts] != [array.shape for array in seconds]:
        return False
    return all(map(_arrays_agree, firsts, seconds))


def _arrays_agree(first: Any, second: Any) -> bool:
    if second.dtype.kind != "f":
        return bool(numpy.array_equal(first, second))
    return bool(numpy.allclose(first, second, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True))
