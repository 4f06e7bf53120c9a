"""Captures the project while modules and finders object to being looked at."""

import importlib.util
import pathlib
import sys
import types

from capturing import capture
from driver import answer


class Touchy:
    def __getattribute__(self, name):
        raise SystemExit("touched")


class Curious:
    def find_spec(self, name, path, target=None):
        assert name != "unimported"


spec = importlib.util.find_spec("sleeper")
spec.loader = importlib.util.LazyLoader(spec.loader)
sys.modules["sleeper"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["sleeper"])
sys.modules.update({"touchy": Touchy(), "blocked": None, 7: types.ModuleType("seven")})
sys.meta_path.insert(0, Curious())
sys.path += [pathlib.Path("lib"), None]
answer(capture())
del sys.modules["touchy"]
