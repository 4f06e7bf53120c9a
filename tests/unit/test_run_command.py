"""`tune-resume run` with scripts that need no Ray: it is like `python`, and restarts only what has died."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.lab import wait_for
from tests.synthetic import run
from tune_resume._common.durations import in_words, seconds_in
from tune_resume._script.call_sites import call_site
from tune_resume._script.exchange import DriverState
from tune_resume._script.restarts import cause_of_death

COMMAND = "-m", "tune_resume", "run"
OBSERVER = """
import os, pickle, sys
class Own: pass
print(sorted(globals()), __name__, __file__, __package__, __spec__ and __spec__.name, type(__loader__))
print(sys.argv, sys.orig_argv, sys.path, sys.flags, sorted(os.environ.items()), sys.stdin.read())
print(pickle.loads(pickle.dumps(Own())).__class__ is Own, "ray" in sys.modules)
def end():
    exec(sys.argv[-1])
end()
"""
COUNTING = "import os, signal, sys, time\nprint(os.getpid(), file=open('starts', 'a'), flush=True)\n"


def starts(lab):
    file = lab.project / "starts"
    return list(map(int, file.read_text().split())) if file.exists() else []


@pytest.mark.parametrize(
    ("program", "ending"),
    [
        ("app/script.py", "pass"),
        ("app/script.py", "1 / 0"),
        ("app/script.py", "sys.exit('why')"),
        ("app/script.py", "sys.stdout.flush(); os._exit(5)"),
        ("./link.py", "sys.exit(3)"),
        ("-m app.script", "1 / 0"),
        ("-m app", "pass"),
        ("-m absent", "pass"),
        ("app", "pass"),
        ("broken.py", "pass"),
    ],
)
def test_a_script_runs_as_under_python(lab, program, ending):
    for name in ("app/script.py", "app/__main__.py"):
        lab.write(name, OBSERVER)
    lab.write("broken.py", "if")
    (lab.project / "link.py").symlink_to("app/script.py")
    arguments = [*program.split(), "--help", "--new", "--", "", "-m", "é ü", ending]

    def outcome(*command):
        done = subprocess.run(
            [sys.executable, "-B", *command, *arguments], cwd=lab.project, input=b"typed", capture_output=True
        )
        return done.returncode, done.stdout, done.stderr

    assert outcome(*COMMAND) == outcome()


@pytest.mark.lengthy
@pytest.mark.parametrize(("number", "restarts"), [(signal.SIGKILL, 2), (signal.SIGSEGV, 0)])
def test_a_script_that_always_crashes_stops_after_its_restarts_with_the_cause(lab, number, restarts):
    lab.write("crash.py", f"{COUNTING}os.kill(os.getpid(), {number})")
    output = lab.spawn(*COMMAND, "--restarts", restarts, "crash.py").finish(expect=128 + number).output
    assert len(starts(lab)) == 1 + restarts
    assert f"tune_resume ERROR: The script was killed by {number.name}" in output.splitlines()[-1]


@pytest.mark.lengthy
def test_only_the_processes_of_the_attempt_are_ended(lab):
    child = "subprocess.Popen(['sleep', '600'], start_new_session=True).pid"
    lab.write("parent.py", f"{COUNTING}import subprocess\nprint({child}, flush=True)\ntime.sleep(600)")
    # The command inherits a child from the shell.
    line = f"sleep 600 & echo $!; exec {sys.executable} {' '.join(COMMAND)} --restarts 0 parent.py"
    job = lab.spawn("-c", line, python="bash")
    job.wait_until(lambda: len(job.output.split()) == 2)
    stranger, own = (psutil.Process(int(pid)) for pid in job.output.split())
    command = psutil.Process(job.process.pid)
    [file] = [Path(file.path) for file in command.open_files() if file.path.endswith("signals")]
    touched = file.stat().st_mtime
    wait_for(lambda: file.stat().st_mtime > touched + 1.5, "the command to look at its processes")

    os.kill(*starts(lab), signal.SIGKILL)
    job.process.wait()
    assert not own.is_running() or own.status() == psutil.STATUS_ZOMBIE
    assert stranger.status() == psutil.STATUS_SLEEPING


def test_killing_the_command_ends_the_script(lab):
    lab.write("wait.py", f"{COUNTING}time.sleep(600)")
    job = lab.spawn(*COMMAND, "wait.py")
    script = psutil.Process(*job.wait_until(lambda: starts(lab)))
    job.signal_driver(signal.SIGKILL)
    wait_for(lambda: not script.is_running() or script.status() == psutil.STATUS_ZOMBIE)


LISTENER = """
import signal, sys, time
heard = []
signal.signal(signal.SIGINT, lambda number, frame: heard.append(number))
signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(40 + len(heard)))
open("ready", "w")
while True:
    time.sleep(0.01)
    if heard:
        open("heard", "w")
"""


@pytest.mark.parametrize("sender", ["kill", "killpg", "terminal"])
def test_the_script_gets_each_signal_once(lab, sender):
    lab.write("listen.py", LISTENER)
    ours, theirs = pty.openpty()
    take_terminal = (
        f"import os, sys; os.open({os.ttyname(theirs)!r}, os.O_RDWR); os.execv(sys.executable, sys.argv[1:])"
    )
    job = lab.spawn("-c", take_terminal, sys.executable, *COMMAND, "listen.py")
    job.wait_until((lab.project / "ready").exists)
    if sender == "terminal":
        os.write(ours, b"\x03")
    else:
        getattr(os, sender)(job.process.pid, signal.SIGINT)
    job.wait_until((lab.project / "heard").exists)
    job.signal_driver(signal.SIGTERM)  # which is passed on after any second SIGINT
    job.finish(expect=41)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("code", "state", "is_death"),
    [
        (-9, DriverState(), True),
        (1, DriverState(running=1), True),
        (1, DriverState(has_ended=True, failure="Lost."), True),
        (-11, DriverState(has_ended=True), False),
        (1, DriverState(), False),
        (0, DriverState(running=1), False),
        (-15, DriverState(), False),
        (143, DriverState(running=1), False),
    ],
)
def test_only_a_death_is_a_reason_to_restart(code, state, is_death):
    assert bool(cause_of_death(code, state)) == is_death


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("python train.py", "without 'python'"),
        ("--stalled-after 30x train.py", "'30x' is no duration"),
        ("--stalled-after 0 train.py", "'0' is no duration"),
        ("--save-within-s SIGHUP=3 train.py", "SIGUSR1=280"),
        ("--restarts -1 train.py", "--restarts"),
        ("", "Missing argument"),
    ],
)
def test_wrong_usage_is_named(arguments, text):
    assert text in run("run", *arguments.split(), expect=2)


def test_only_the_options_that_are_given_reach_the_script(monkeypatch):
    requests = []
    monkeypatch.setattr(
        "tune_resume._cli.run.keep_running", lambda request, restarts: requests.append(request)
    )
    flags = (
        "--checkpoint-every-s 0 --stalled-after never --save-within-s usr1=4m --exclude a --resume-errored"
    )
    run("run", *flags.split(), "-m", "train", "--state", "x")
    [request] = requests
    assert request.callback_options == {
        "checkpoint_every_s": 0,
        "stalled_after": None,
        "save_within_s": {"SIGUSR1": 240},
        "exclude": ("a",),
    }
    assert (request.arguments, request.restore_options["resume_errored"]) == (["--state", "x"], True)


def test_durations_are_read_as_they_are_typed():
    for text in ("90m", "1h30m", " 1 H 30 min ", "1.5 hours", "5400", "5400s", "5.4e3", "1h\u00a030m"):
        assert seconds_in(text) == 5400, text
    for text in ("", "m", "-1", "1h30", "1,5h", "1:30", "5ms", "1 month", "inf", "nan"):
        assert seconds_in(text) is None, text
    assert list(map(in_words, (0.2, 59, 3600, 3605, 5400, 90_061))) == [
        "0s",
        "59s",
        "1h",
        "1h",
        "1h 30m",
        "1d 1h",
    ]


STAGES = """
def stage():
    return call_site()
for seed in SEEDS:
    sites[seed] = stage()
if SEEDS[0] == 1:
    sites["first"] = stage()
sites["many"] = [stage() for size in (1, 2)]
"""


def test_a_call_site_stays_when_others_are_skipped_or_lines_are_added(tmp_path):
    def sites_of(name, text, seeds):
        variables = {"call_site": call_site, "SEEDS": seeds, "sites": {}}
        (file := tmp_path / name).write_text(text)
        exec(compile(text, str(file), "exec"), variables)
        return variables["sites"]

    before, after = map(sites_of, ["a.py", "b.py"], [STAGES, "import os\n" + STAGES], [[1, 2], [2]])
    assert len({before[1], before[2], before["first"], *before["many"]}) == 5
    assert (after[2], after["many"]) == (before[2], before["many"])
