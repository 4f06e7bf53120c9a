"""Containers made of real Linux namespaces, without an image: own process ids, host name and network."""

import subprocess

import psutil
import pytest

from tests.isolation import machine

NAMESPACES = ("--pid", "--uts", "--net", "--mount")
# With no address but 127.0.0.1, the C library resolves none for SLURM.
_BOOT = "hostname localhost && ip link set lo up && ip address add 127.0.0.2/8 dev lo"


def is_permitted():
    try:
        return not subprocess.run(["unshare", *NAMESPACES, "--fork", "sh", "-c", _BOOT]).returncode
    except FileNotFoundError:
        return False


class Container:
    """Runs a command as process 1 on a host named localhost, which has only loopback addresses.

    All that runs in it ends with that process or with the tests. Without namespaces, the test is skipped.
    """

    def __init__(self, lab, *command, env=None, setup="true"):
        if not is_permitted():
            pytest.skip("Making namespaces needs Linux, root and the commands unshare and ip.")
        self._lab, self._env = lab, {**lab.env, **(env or {})}
        boot = "sh", "-c", f'{_BOOT} && {setup} && echo booted && exec "$@"', "boot"
        unshare = "unshare", *NAMESPACES, "--mount-proc", "--kill-child"
        self.job = lab.spawn("--pdeathsig=KILL", *unshare, *boot, *command, python="setpriv", env=env)
        self.job.wait_until(lambda: "booted" in self.job.output)

    @property
    def first_process(self):
        return psutil.Process(self.job.process.pid).children()[0]

    def enter(self, *command):
        """Start a command inside, as `docker exec` does."""
        options = f"--target={self.first_process.pid}", *NAMESPACES, "--wd"
        env = machine(self.job.home) | self._env
        return self._lab.spawn(*options, *command, python="nsenter", env=env)

    def run(self, *command):
        return self.enter(*command).finish().output.strip()
