"""The finder that setuptools installs for an editable package with a `package_dir` mapping."""

import importlib.util
import sys

from driver import LAB

MAPPING = {"toy": f"{LAB}/far/source", "toy.extras": f"{LAB}/far/extras"}


def find_spec(name, path, target=None):
    return (
        importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
        if name in MAPPING
        else None
    )


sys.meta_path.append(sys.modules[__name__])
