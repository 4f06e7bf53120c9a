"""Run a function on the `Process` of each env of an async vector env.

Gymnasium starts a process for each such env, and can only set and call the env's attributes there. So the
function becomes an attribute of the env for one call.
"""

import ctypes
import dataclasses
import functools
import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

from ray import cloudpickle

from tune_resume._rllib.hints import Env
from tune_resume._rllib.state.env_internals import EnvProcess, layers_of

if TYPE_CHECKING:
    from tune_resume._rllib.state.process import Process

T = TypeVar("T")

_CALL = "_tune_resume_call"  # an attribute that the env has for the length of a call

_process: "Process | None" = None  # global, because an env's process has to find its baseline at each call


def on_envs(vector: Env, role: str, calls: Sequence[Callable[["Process"], T]]) -> list[T]:
    """Make one call on the `Process` of each env. If any fails, this raises once all have answered."""
    wrapped = [functools.partial(_call, role, cloudpickle.dumps(call)) for call in calls]
    vector.set_attr(_CALL, wrapped)
    outcomes = [pickle.loads(data) for data in vector.call(_CALL)]
    for _, failure in outcomes:
        if failure:
            raise RuntimeError(f"an env's process fails with {failure}")
    return [answer for answer, _ in outcomes]


def _call(role: str, pickled: bytes) -> bytes:
    try:  # gymnasium ends a process in which a call raises
        frame = sys._getframe(1)  # of gymnasium's loop, which has the env and two facts of its episode
        return bytes(cloudpickle.dumps((_in_frame(frame, role, pickle.loads(pickled)), None)))
    except Exception as error:
        return pickle.dumps((None, traceback.format_exception_only(error)[-1].strip()))


def _in_frame(frame: FrameType, role: str, call: Callable[["Process"], T]) -> T:
    """Make the call with the variables of gymnasium's loop as the owner, and write them back afterwards."""
    from tune_resume._rllib.state.process import Process

    global _process
    variables: dict[str, Any] = {
        field.name: frame.f_locals.get(field.name) for field in dataclasses.fields(EnvProcess)
    }
    for layer in layers_of(variables["env"]):
        vars(layer).pop(_CALL, None)
    if not _process:
        _process = Process({role: EnvProcess(**variables)})

    owner = _process.owners[role]
    vars(owner).update(variables)
    answer = call(_process)

    frame.f_locals.update(vars(owner))
    if sys.version_info < (3, 13):  # from then on `f_locals` writes through
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
    return answer
