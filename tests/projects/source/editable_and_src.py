"""Captures the project with src/ on the path, and a finder for an editable install."""

import sys
from importlib.machinery import PathFinder

import installed  # noqa: F401

from capturing import capture
from driver import LAB, answer


class Editable:
    @staticmethod
    def find_spec(name, path, target=None):
        return PathFinder.find_spec(name, [f"{LAB}/far/plug"])


sys.meta_path.append(Editable)
sys.path.append("src")
answer(capture())
