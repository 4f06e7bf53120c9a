"""RLlib's two API stacks, as parameters of tests."""

from importlib.metadata import version

import pytest

RAY = tuple(map(int, version("ray").split(".")[:2]))
HAS_NEW_STACK = RAY >= (2, 40)

on_new_stack = pytest.mark.every_ray if HAS_NEW_STACK else pytest.mark.skip("this Ray has no new stack")
OLD = pytest.param("old", marks=pytest.mark.every_ray)
NEW = pytest.param("new", marks=on_new_stack)
STACKS = pytest.mark.parametrize("stack", [OLD, NEW])
