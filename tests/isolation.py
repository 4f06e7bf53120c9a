"""Keep Ray on 127.0.0.1 and out of the developer's home: `python -m tests.isolation COMMAND`."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes Ray bind to 127.0.0.1
    "AWS_EC2_METADATA_DISABLED": "true",
}
UNSET = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "XDG_CACHE_HOME", "RAY_ADDRESS")
UNSET += ("SDL_AUDIODRIVER",)  # set by old gymnasium as tests are collected, and so not in a user's shell


def machine(home):
    """The environment of a machine whose home, caches and Ray folders are all under `home`."""
    home = Path(home)
    home.mkdir(parents=True, exist_ok=True)
    # Without this file, Ray probes cloud metadata addresses at every start.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    kept = {name: value for name, value in os.environ.items() if name not in UNSET}
    return {**kept, **SETTINGS, "HOME": str(home), "RAY_TMPDIR": str(home)}


def has_run_ray(home):
    """Whether a Ray node was ever started on the machine with that home."""
    return any(Path(home).glob("ray/session_*"))


@contextlib.contextmanager
def isolated():
    """Make this process and its children such a machine."""
    before = dict(os.environ)
    # Ray puts sockets here, and their paths must stay short.
    with tempfile.TemporaryDirectory(prefix="tr", dir="/tmp", ignore_cleanup_errors=True) as home:
        environment = machine(home)
        os.environ.clear()
        os.environ.update(environment)
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)


if __name__ == "__main__":
    with isolated():
        sys.exit(subprocess.call(sys.argv[1:]))
