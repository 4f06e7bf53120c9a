"""Guards against a record that names a path outside its folder."""

from tune_resume.errors import DamagedRecord


def stays_inside(name: str) -> bool:
    """Tell whether `name` is below the folder that it is joined to, on every system."""
    parts = name.replace("\\", "/").split("/")  # not by pathlib: each worker checks every file as it starts
    is_anchored = not parts[0] or name[1:2] == ":"
    return not is_anchored and ".." not in parts and not set(parts) <= {"", "."} and "\0" not in name


def check_stays_inside(name: str) -> None:
    """Raise `DamagedRecord` unless `name` stays inside its folder."""
    if not stays_inside(name):
        raise DamagedRecord(
            f"The record names the path {name!r}, which leads outside its folder. "
            "tune_resume did not write that: do not use this record."
        )
