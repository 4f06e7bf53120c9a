"""Run users' scripts as real processes, each on a machine of its own, and stop them with real signals."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
import time
from pathlib import Path

import psutil

from tests import contained
from tests.isolation import has_run_ray, machine

CHECKOUT = Path(__file__).parents[1]
PROJECTS = CHECKOUT / "tests/projects"
TIMEOUT = 300


def wait_for(condition, what="the condition", timeout=TIMEOUT):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


def json_lines(path):
    """The complete lines of a file that may be missing or still growing."""
    text = Path(path).read_text() if Path(path).exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def lend_packages(environment):
    """Give another environment our packages but not tune_resume: a lent folder's .pth files are not run."""
    [site] = environment.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return site


class Job:
    """A driver and everything that it starts."""

    def __init__(self, command, cwd, env, log):
        self.home = tempfile.mkdtemp(prefix="tr", dir="/tmp")
        self.log = log
        self.sessions = set()
        self._had_run_ray = False
        with open(log, "w") as out:
            self.process = subprocess.Popen(
                command,
                cwd=cwd,
                env={**machine(self.home), "PYTHONUNBUFFERED": "1", **env},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def has_run_ray(self):
        return self._had_run_ray or has_run_ray(self.home)

    @property
    def answer(self):
        """What the script last passed to `answer()`."""
        lines = [line for line in self.output.splitlines() if line.startswith("ANSWER ")]
        assert lines, self.output
        return json.loads(lines[-1].removeprefix("ANSWER "))

    def wait_until(self, condition):
        def met():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, f"the job ended early:\n{self.output}"
            return value

        return wait_for(met)

    def members(self):
        """The driver and its offspring. Orphans keep our session, and a notebook's kernel begins its own."""
        sessions, found = {self.process.pid}, []
        with contextlib.suppress(psutil.Error, OSError):
            if self.process.returncode is None:
                sessions |= {os.getsid(child.pid) for child in psutil.Process(self.process.pid).children()}
        self.sessions |= sessions
        for pid in psutil.pids():
            with contextlib.suppress(OSError):
                if os.getsid(pid) in self.sessions:
                    found.append(pid)
        return found

    def command_lines(self):
        lines = []
        for pid in self.members():
            with contextlib.suppress(psutil.Error):
                lines.append(" ".join(psutil.Process(pid).cmdline()))
        return lines

    def signal_driver(self, number):
        self.process.send_signal(number)

    def signal_all(self, number):
        for pid in self.members():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def kill(self):
        """Lose the machine: every process at one instant, then its local folders."""
        self.signal_all(signal.SIGSTOP)
        self.signal_all(signal.SIGKILL)
        self.process.wait()
        self._had_run_ray = self.has_run_ray
        # A worker's last lines may not have reached the driver.
        for log in (self.log, *Path(self.home).glob("ray/session_latest/logs/worker-*.err")):
            contained.look_through(log.read_text(errors="replace"))
        shutil.rmtree(self.home, ignore_errors=True)

    def finish(self, expect=0):
        try:
            code = self.process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            code = "a timeout"
        finally:
            self.kill()
        assert expect is None or code == expect, f"ended with {code}:\n{self.output[-12000:]}"
        return self


class SharedRay:
    """One Ray that programs join in turn, instead of each starting its own.

    Ray gives each program new workers and a registry of its own. Those workers have the variables of
    the process that started Ray, not the program's, so their LAB is a link that follows the program.
    """

    def __init__(self, lab):
        self.link = lab.root / "current"
        env = {"LAB": str(self.link), "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self.head = lab.start(PROJECTS / "shared_ray.py", env=env)
        self.head.wait_until(lambda: "ANSWER " in self.head.output and self.head.output.endswith("\n"))

    def admit(self, lab):
        """Forget the last program, and return the variables with which the next one of `lab` joins."""
        self.link.unlink(missing_ok=True)
        self.link.symlink_to(lab.root)
        shutil.rmtree(Path(self.head.home, ".cache/tune_resume"), ignore_errors=True)
        return self.head.answer


class Lab:
    """A project folder, an empty folder and a results folder, with scripts run in them.

    Each script starts its own Ray, unless the lab is given a `SharedRay`.
    """

    def __init__(self, root, shared_ray=None):
        self.root, self.shared_ray = Path(root), shared_ray
        self.project, self.empty, self.results = (self.root / n for n in ("project", "empty", "results"))
        self.experiment = self.results / "exp"
        for folder in (self.project, self.empty, self.results):
            folder.mkdir(parents=True, exist_ok=True)
        self.env = {"LAB": str(self.root), "RESULTS": str(self.results), "EXP": str(self.experiment)}
        self.jobs = []

    def write(self, name, text):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def copy(self, source, name=None):
        """Copy a file or a folder of tests/projects into the project."""
        source = PROJECTS / source
        target = self.project / (name or source.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            return shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
        return shutil.copy(source, target)

    def install_helpers(self):
        """The folder from which programs import `driver` and the like. Its name keeps it out of records."""
        return shutil.copytree(PROJECTS / "installed", self.root / "site-packages", dirs_exist_ok=True)

    def spawn(self, *arguments, cwd=None, env=None, python=sys.executable):
        log = self.root / f"job{len(self.jobs)}.log"
        env = {**self.env, **(self.shared_ray.admit(self) if self.shared_ray else {}), **(env or {})}
        job = Job([python, *map(str, arguments)], cwd or self.project, env, log)
        self.jobs.append(job)
        return job

    def start(self, program, *arguments, cwd=None, env=None, **options):
        """Start a program as main.py in the project, or in `cwd`. It is a path, or a few lines of code."""
        script = (cwd or self.project) / "main.py"
        if isinstance(program, Path):
            shutil.copy(program, script)
        else:
            script.write_text("from driver import answer\n" + textwrap.dedent(program))
        env = dict(env or {})
        folders = env.get("PYTHONPATH", os.getenv("PYTHONPATH")), str(self.install_helpers())
        env["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        return self.spawn(script, *arguments, cwd=cwd, env=env, **options)

    def run(self, program, *arguments, expect=0, **options):
        return self.start(program, *arguments, **options).finish(expect)

    def run_elsewhere(self, program, *arguments, **options):
        """Run a program where nothing of the project can be imported."""
        return self.run(program, *arguments, cwd=self.empty, **options)

    def delete_project(self):
        shutil.rmtree(self.project)

    def close(self):
        for job in self.jobs:
            if job.process.returncode is None:
                job.kill()
