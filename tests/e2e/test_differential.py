"""Users' scripts, run plainly, with the callback and under the command: the same results, files and trials.

Each folder in tests/projects/differential is a project. All of its runs are at the same paths, each on a
new machine.
"""

import json
import re
import shutil

import pytest

from tests.counting import attempts
from tests.lab import PROJECTS
from tune_resume._checkpoints.names import PIECES
from tune_resume._checkpoints.state_files import MANIFEST, SAMPLES, STATE

pytestmark = pytest.mark.differential

SCRIPTS = PROJECTS / "differential"
QUIET_TRACKERS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
}
# What differs between any two runs: times, ids, addresses and host names.
VARYING = re.compile(
    r"/tmp/tr\w+|\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d(_\d+_\d+)?"
    r"|(?<=_)[0-9a-f]{5}(?=_\d{5})|(?<=_)[0-9a-f]{8}(?=_\d+_)"
    r"|(?<=tfevents)\.[^\"]*|(?<=_ray_pkg_)\w+|(?<=ray_runtime_env_func::)[\w+/=]+|0x[0-9a-f]+"
)
PER_SESSION = re.compile(r"RAY_(RAYLET_PID|JOB_ID|NODE_ID|AUTH_TOKEN|RAYLET_NODE_ID)|_MLFLOW_TELEMETRY.*")
# All that the callback may say, besides how many files it has recorded.
WARNINGS = {
    "legacy_run": ["which the first result lacks"],
    "lightning_module": ["never called get_checkpoint"],
    "odd_objects": ["trainable cannot be recorded"],
    "runtime_env": ["worker_process_setup_hook, which cannot be recorded"],
    "stateful_sampling": ["param_space cannot be recorded"],
    "xgboost_callback": ["never called get_checkpoint"],
}
ANY_WARNING = (
    r"cannot be recorded|not recorded|never called get_checkpoint|first result lacks|because of \w+\("
    r"|only their names"
)


def names_in(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*"))
    ours = ("tune_resume", "__pycache__", STATE, MANIFEST, SAMPLES, PIECES)
    return sorted({VARYING.sub("*", path.as_posix()) for path in paths if not set(ours) & set(path.parts)})


def run(lab, name, way):
    for folder in (lab.project, lab.results):
        shutil.rmtree(folder)
    shutil.copytree(SCRIPTS / name, lab.project, ignore=shutil.ignore_patterns("__pycache__"))
    lab.copy(SCRIPTS / "probe.py")
    if way == "callback":
        (lab.root / "record").touch()
    command = ["-m", "tune_resume", "run"] if way == "command" else []
    job = lab.spawn(*command, lab.project / "main.py", env=QUIET_TRACKERS).finish()
    outcome = {"stored files": names_in(lab.results), "project files": names_in(lab.project)}
    for file in sorted(lab.root.glob("seen-*.json")):
        outcome[file.stem] = seen = json.loads(VARYING.sub("*", file.read_text()))
        if "environment" in seen:
            seen["environment"] = {
                k: v for k, v in seen["environment"].items() if not PER_SESSION.fullmatch(k)
            }
        file.unlink()
    return outcome, job.output


NAMES = sorted(path.parent.name for path in SCRIPTS.glob("*/main.py"))


@pytest.mark.parametrize(
    ("name", "way"),
    [
        pytest.param(name, way, marks=[pytest.mark.promise] * (name == "optuna_asha" and way == "callback"))
        for name in NAMES
        for way in ("callback", "command")
    ],
)
def test_neither_the_callback_nor_the_command_changes_anything(lab, name, way):
    plain, _ = run(lab, name, "plain")
    recorded, output = run(lab, name, way)

    assert any(result["error"] == "NoneType" for result in plain["seen-results"]), output
    assert len(plain) > 3  # a trial has noted its process
    for aspect, seen in recorded.items():
        if aspect == "seen-driver" and way == "command":  # it removes the handler that Tune leaves behind
            assert seen["signals"].pop() == ""
            plain[aspect]["signals"].pop()
        elif aspect != "seen-driver" and "environment" in seen:  # the actors get one order of sets
            assert seen["environment"].pop("PYTHONHASHSEED")
    for aspect in plain | recorded:
        assert recorded.get(aspect) == plain.get(aspect), aspect
    assert attempts(lab.experiment)[0]["sources"]
    warnings = [line for line in output.splitlines() if re.search(ANY_WARNING, line)]
    expected = WARNINGS.get(name, [])
    assert len(warnings) == len(expected), warnings
    assert all(text in line for text, line in zip(expected, warnings, strict=True))
