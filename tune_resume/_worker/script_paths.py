"""Point the launch script's paths to the working copy, on a node that lacks the project.

The script's functions are stored by value, with its `__file__` and the paths that it made from that.
"""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from types import FunctionType

from tune_resume._code.recorded import Code
from tune_resume._code.tree import Tree
from tune_resume._common.containment import contained
from tune_resume._ray import functions

_LOSS = "The launch script's paths lead to the project, which is not on this machine"


def redirect_script_paths(code: Code) -> None:
    """Change the paths among the globals of each script function that this worker unpickles."""
    absent = [tree for tree in code.trees if not tree.at_origin]
    if code.resumed_at and absent:
        with contained(_LOSS):
            functions.on_each_loaded(functools.partial(_redirect_globals, absent))


def _redirect_globals(trees: Sequence[Tree], function: FunctionType) -> None:
    variables = function.__globals__
    if variables.get("__name__") != "__main__":
        return
    with contained(_LOSS):
        for name, value in list(variables.items()):
            if type(value) is str and (path := _in_working_copy(trees, value)):
                variables[name] = path + os.sep if value.endswith(("/", os.sep)) else path
            elif isinstance(value, Path) and (path := _in_working_copy(trees, str(value))):
                variables[name] = Path(path)


def _in_working_copy(trees: Sequence[Tree], path: str) -> str | None:
    """Return the working copy's path for one in the project, unless something is still there."""
    if not os.path.isabs(path) or os.path.lexists(path):
        return None
    for tree in trees:
        if tree.is_in_origin(path):
            return str(tree.working_copy() / str(tree.name_of(path)))
    return None
