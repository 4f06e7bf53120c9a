"""Python imports this as it starts. It may be another Python than ours, which must not notice."""

import importlib
import os
import sys


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)  # the one that this file hides
    except ImportError:
        sys.modules[__name__] = ours
    try:
        from tune_resume._code.recorded import adopt_from_parent
    except ImportError:
        return
    adopt_from_parent()


if __name__ == "sitecustomize":
    _start()
