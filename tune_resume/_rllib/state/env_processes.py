"""The envs of an async vector env, each of which lives in a process of its own that gymnasium has started."""

import ctypes
import functools
import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

from ray import cloudpickle

from tune_resume._rllib.hints import Env
from tune_resume._rllib.state import env_internals

if TYPE_CHECKING:
    from tune_resume._rllib.state.process import Process

T = TypeVar("T")

_CALL = "_tune_resume_call"  # an attribute that the env has for the length of a call
_here: list["Process"] = []  # in an env's process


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
    from tune_resume._rllib.state.process import Process

    variables: dict[str, Any] = {
        name: frame.f_locals.get(name) for name in env_internals.VARIABLES_OF_ENV_PROCESS
    }
    for layer in env_internals.layers_of(variables["env"]):
        vars(layer).pop(_CALL, None)
    if not _here:
        _here.append(Process({role: env_internals.EnvProcess(**variables)}))
    owner = _here[0].owners[role]
    vars(owner).update(variables)
    answer = call(_here[0])
    _set_locals(frame, vars(owner))
    return answer


def _set_locals(frame: FrameType, values: dict[str, Any]) -> None:
    frame.f_locals.update(values)
    if sys.version_info < (3, 13):  # from then on `f_locals` writes through
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
