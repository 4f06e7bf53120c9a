"""`tune-resume run` keeps scripts running that know nothing of us, and they end as under `python`."""

import contextlib
import importlib.util
import itertools
import json
import os
import random
import signal
from pathlib import Path

import psutil
import pytest

from tests.counting import attempts, history, hold, steps, trial_folders
from tests.e2e.test_manual import iteration_of
from tests.lab import PROJECTS, TIMEOUT, json_lines, wait_for


def start(lab, *arguments, **options):
    for name in ("walk.py", "sweep.py", "stages.py"):
        if not (lab.project / name).exists():
            lab.copy(f"script/{name}")
    return lab.spawn("-m", "tune_resume", "run", *arguments, **options)


def walked(seed, count):
    """The values of an uninterrupted trial."""
    generator = random.Random(seed)
    return list(itertools.accumulate(generator.random() for _ in range(count)))


def noted(lab, name):
    return json_lines(lab.root / f"{name}.jsonl")


def experiments(lab):
    return sorted(path.parent for path in lab.results.rglob("tune_resume"))


@contextlib.contextmanager
def held_at(lab, job, marker):
    """Wait until a trial is at the marker's step, and let it pass after the block."""
    _, seed, step = marker.name.split("-")
    job.wait_until(lambda: int(step) in steps(lab, int(seed)))
    yield
    marker.unlink()


def kill(lab, name):
    """Kill the driver or one of its children, and wait until all of that attempt's processes are gone."""
    driver = psutil.Process(noted(lab, "drivers")[-1])
    family = [driver, *driver.children(recursive=True)]
    [victim] = [driver] if name == "driver" else [child for child in family if child.name() == name]
    victim.kill()
    wait_for(lambda: not any(map(is_alive, family)), "the attempt's processes to end")


def is_alive(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def assert_sweep_is_whole(lab, count):
    [experiment] = experiments(lab)
    assert [path.name for path in lab.results.iterdir()] == [experiment.name]
    assert [history(folder, "value") for folder in trial_folders(experiment)] == [
        walked(seed, count) for seed in (1, 2)
    ]
    [after] = noted(lab, "after")
    assert after["values"] == [walked(seed, count)[-1] for seed in (1, 2)]
    return after


@pytest.mark.slow
@pytest.mark.promise
@pytest.mark.every_ray
def test_a_run_outlives_its_driver_its_raylet_its_gcs_and_a_hang(lab):
    markers = {"driver": hold(lab, 1, 4), "raylet": hold(lab, 1, 6), "gcs_server": hold(lab, 1, 8)}
    (lab.root / "hang-1-10").touch()
    job = start(lab, "--restarts", "1", "--stalled-after", "10s", "sweep.py", 11, 2)
    for name, marker in markers.items():
        with held_at(lab, job, marker):
            kill(lab, name)
    output = job.finish().output

    assert_sweep_is_whole(lab, 11)
    assert len(noted(lab, "drivers")) == 4
    for cause in ("killed by SIGKILL", "raylet died", "GCS died", "reported nothing for 10s"):
        assert cause in output
    assert "tune_resume INFO: Resuming" in output and "to go on from iteration" in output
    [experiment] = experiments(lab)
    assert (
        "in wait_for_ever\n    time.sleep(10**6)" in (trial_folders(experiment)[0] / "error.txt").read_text()
    )
    doctor = json.loads(lab.spawn("-m", "tune_resume", "doctor", "--json", experiment).finish().output)
    [failure] = doctor["failures"]
    assert (failure["frame"]["function"], failure["exception"][:12]) == ("wait_for_ever", "TrialStalled")


def test_on_a_standing_cluster_only_the_driver_is_started_again(shared_lab):
    lab = shared_lab
    cluster = [psutil.Process(pid) for pid in lab.shared_ray.head.members()]
    servers = [process for process in cluster if process.name() in ("raylet", "gcs_server")]
    marker = hold(lab, 1, 3)
    job = start(lab, "sweep.py", 4, 1)
    with held_at(lab, job, marker):
        kill(lab, "driver")
    job.finish()

    assert assert_sweep_is_whole(lab, 4)["results"] == 8, "the script's own callback has its state"
    assert len(servers) == 2 and all(map(is_alive, servers))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl_c", "sigterm"])
@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["command", "group"])
def test_a_signal_saves_and_stops_and_the_same_command_goes_on_on_another_machine(lab, number, send):
    marker = hold(lab, 1, 3)
    job = start(lab, "sweep.py", 6, 2)
    with held_at(lab, job, marker):
        send(job.process.pid, number)
        job.wait_until(lambda: "Stopping." in job.output)
    job.finish(expect=128 + number)
    assert (len(noted(lab, "drivers")), noted(lab, "after"), steps(lab, 1)) == (1, [], [1, 2, 3, 4])
    assert "Traceback" not in job.output

    assert "unfinished run, which goes on" in start(lab, "sweep.py", 6, 2).finish().output
    assert_sweep_is_whole(lab, 6)
    assert steps(lab, 1) == [1, 2, 3, 4, 5, 6]


@pytest.mark.slow
def test_other_arguments_and_new_start_another_run_and_so_does_a_command_that_has_finished(shared_lab):
    lab = shared_lab
    marker = hold(lab, 1, 3)
    job = start(lab, "sweep.py", 3, 1)
    with held_at(lab, job, marker):
        assert "already running" in start(lab, "sweep.py", 3, 1).finish(expect=1).output
        job.kill()
    [first] = experiments(lab)

    start(lab, "sweep.py", 2, 1).finish()
    start(lab, "--new", "sweep.py", 3, 1).finish()
    start(lab, "sweep.py", 2, 1).finish()
    assert (len(experiments(lab)), len(attempts(first)), len(noted(lab, "drivers"))) == (4, 1, 5)


@pytest.mark.slow
@pytest.mark.parametrize("dated", ["", "1"], ids=["one_storage", "dated_storage"])
def test_several_experiments_with_the_time_in_their_names_each_run_once(shared_lab, dated):
    lab = shared_lab
    env = {"DATED": dated, "TUNE_RESUME_CACHE": str(lab.root / "cache")}
    markers = hold(lab, 2, 2), hold(lab, 3, 3)
    job = start(lab, "stages.py", env=env)
    with held_at(lab, job, markers[0]):
        kill(lab, "driver")
    with held_at(lab, job, markers[1]):
        job.kill()
    start(lab, "stages.py", env=env).finish()

    assert noted(lab, "after") == [[walked(1, 2)[-1], walked(2, 3)[-1], walked(3, 3)[-1]]]
    assert [steps(lab, seed) for seed in (1, 2, 3)] == [[1, 2], [1, 2, 2, 3], [1, 2, 3, 3]]
    assert len(experiments(lab)) == 3 and len(list(lab.results.rglob("tuner.pkl"))) == 2
    assert not list(lab.root.rglob(".tune_resume-run-*"))


@pytest.mark.slow
def test_an_edited_space_is_refused_and_not_retried_and_edited_code_runs_on_request(shared_lab):
    lab = shared_lab
    marker = hold(lab, 1, 2)
    job = start(lab, "sweep.py", 3, 1)
    with held_at(lab, job, marker):
        job.kill()
    script = (lab.project / "sweep.py").read_text()
    lab.write("sweep.py", script.replace("[1, 2]", "[1, 3]"))
    output = start(lab, "sweep.py", 3, 1).finish(expect=1).output
    assert "another experiment" in output and "pass --new" in output and "Traceback" not in output
    assert len(noted(lab, "drivers")) == 2

    lab.write("sweep.py", script.replace("tuner.fit()", "results = tuner.fit()"))
    lab.write("walk.py", (lab.project / "walk.py").read_text().replace("random.random()", "100"))
    start(lab, "--code", "current", "sweep.py", 3, 1).finish()
    assert noted(lab, "after")[0]["values"][0] == walked(1, 1)[0] + 100 + 100


@pytest.mark.slow
def test_an_exception_is_not_retried_and_only_an_experiment_with_no_success_starts_anew(shared_lab):
    lab = shared_lab
    bugs = [lab.root / f"fail-{seed}-2" for seed in (1, 2)]
    for bug in bugs:
        bug.touch()
    assert "RuntimeError: a trial has failed" in start(lab, "sweep.py", 2, 1).finish(expect=1).output
    bugs[0].unlink()
    assert "this is a new experiment" in start(lab, "sweep.py", 2, 1).finish(expect=1).output
    bugs[1].unlink()
    start(lab, "--resume-errored", "sweep.py", 2, 1).finish()

    assert (len(noted(lab, "drivers")), len(experiments(lab))) == (3, 2)
    assert [steps(lab, 1), steps(lab, 2)] == [[1, 2, 1, 2], [1, 2, 1, 2, 2]]


@pytest.mark.slow
def test_a_trial_that_always_hangs_fails_after_its_retries_while_the_other_finishes(shared_lab):
    lab = shared_lab
    (lab.root / "hang-1-2").write_text("always")
    output = start(lab, "--stalled-after", "4s", "sweep.py", 3, 100).finish(expect=1).output

    assert noted(lab, "after")[0]["values"] == [None, walked(2, 3)[-1]]
    assert (steps(lab, 1), steps(lab, 2)) == ([1, 2] * 4, [1, 2, 3])
    assert history(trial_folders(*experiments(lab))[0]) == [1]
    assert "after 3 retries" in output


@pytest.mark.slow
def test_a_script_that_always_dies_after_its_experiment_stops_after_its_restarts(shared_lab):
    lab = shared_lab
    lab.write("dying.py", "import os, sweep\nos.abort()")
    output = start(lab, "--restarts", "1", "dying.py", 2, 1).finish(expect=128 + signal.SIGABRT).output

    assert "killed by SIGABRT. Giving up after 1 restart without progress" in output
    first, again = noted(lab, "after")
    assert (again, steps(lab, 1), len(experiments(lab))) == (first, [1, 2], 1)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["native", "frozen", "setup", "save"])
def test_the_callback_alone_restores_a_class_wherever_it_stalls(shared_lab, way):
    lab = shared_lab
    lab.copy("script/walk.py")
    job = lab.run(PROJECTS / "script/stalling.py", way)

    ends = [walked(seed, 5)[-1] for seed in (1, 2)]
    assert job.answer == [[end, str(end)] for end in ends]
    stalled = trial_folders(lab.experiment)[0]
    assert history(stalled) == [1, 2, 3, 4, 5] + [5] * (way == "save")
    assert ("did not answer" if way == "frozen" else "in stall") in (stalled / "error.txt").read_text()


OWN_WAYS = {
    "callback": "tuner(callbacks=[RegistryCallback(exclude=['*.txt'])]).fit()",
    "resume_or_start": "resume_or_start(tuner()).fit()",
    "restore": "(tune.Tuner.restore(EXP, walk) if tune.Tuner.can_restore(EXP) else tuner()).fit()",
    "auto": "tune.run(walk, config=space, storage_path=str(RESULTS), resume='AUTO')",
    "experiment": "tune.run_experiments(tune.Experiment('e', walk, config=space, storage_path=str(RESULTS)))",
}
OWN_WAY = """
import os
from ray import tune
from tune_resume import RegistryCallback, resume_or_start
from driver import EXP, RESULTS
from walk import api, note, walk

note("drivers", os.getpid())
space = {"seed": 1, "steps": 3}
def tuner(**options):
    return tune.Tuner(walk, param_space=space, run_config=api.RunConfig("exp", str(RESULTS), **options))
"""


@pytest.mark.slow
@pytest.mark.parametrize("way", OWN_WAYS)
def test_a_script_that_has_its_own_way_to_launch_or_resume_goes_on_too(shared_lab, way):
    lab = shared_lab
    lab.write("own.py", OWN_WAY + OWN_WAYS[way])
    marker = hold(lab, 1, 3)
    job = start(lab, "--keep-all-state", "own.py", env={"PYTHONPATH": str(lab.install_helpers())})
    with held_at(lab, job, marker):
        kill(lab, "driver")
    job.finish()

    [experiment] = experiments(lab)
    assert (history(*trial_folders(experiment), "value"), steps(lab)) == (walked(1, 3), [1, 2, 3, 3])
    options = attempts(experiment)[-1]["options"]
    assert options["keep_all_state"] and options["exclude"] == ["*.txt"] * (way == "callback")


@pytest.mark.slow
def test_the_command_goes_on_with_what_plain_python_has_left_unfinished(shared_lab):
    lab = shared_lab
    lab.copy("script/walk.py")
    lab.write("own.py", OWN_WAY + OWN_WAYS["callback"])
    env = {"PYTHONPATH": str(lab.install_helpers())}
    marker = hold(lab, 1, 3)
    job = lab.spawn("own.py", env=env)
    with held_at(lab, job, marker):
        job.kill()
    start(lab, "own.py", env=env).finish()
    assert steps(lab) == [1, 2, 3, 3]


@pytest.mark.slow
def test_trials_that_lose_their_node_go_on_before_the_code_after_fit_runs(shared_lab):
    lab = shared_lab
    marker = hold(lab, 1, 3)
    job = start(lab, "sweep.py", 4, 1)
    with held_at(lab, job, marker):
        job.wait_until(lambda: steps(lab, 2)[-1:] == [4])
        [log] = job.wait_until(lambda: list(lab.results.glob("*/*seed=1*/checkpoint_000001")))
        pid = json.loads(lab.spawn("-c", LAST_PID, log.parents[1]).finish().output)
        os.kill(pid, signal.SIGTERM)  # as a node that is shut down does
        job.wait_until(lambda: "Starting it again" in job.output)
    job.finish()
    assert_sweep_is_whole(lab, 4)


LAST_PID = "import sys, tune_resume; print(tune_resume.history(sys.argv[1]).pid[0])"


@pytest.mark.slow
@pytest.mark.parametrize("way", ["tuner", "loop"])
def test_ppo_ends_with_the_same_weights_after_an_env_has_hung(lab, way):
    lab.copy(PROJECTS / "script/hanging_ppo.py")
    lab.copy("script/walk.py")
    lab.spawn("hanging_ppo.py", way, "plain").finish()
    (lab.root / "hang").touch()
    output = start(lab, "--stalled-after", "20s", "hanging_ppo.py", way, "hung").finish().output

    plain, hung = noted(lab, "after")
    assert hung == plain and not (lab.root / "hang").exists()
    [trial] = trial_folders(lab.results / "hung")
    assert history(trial) == [1, 2, 3, 4, 5]
    if way == "tuner":
        assert "EnvRunner" in (stacks := (trial / "error.txt").read_text()) and "in wait_for_ever" in stacks
    else:
        assert "Timeout (0:00:20)" in output and "Starting it again" in output


SHORT = "--stop-iters 4 --stop-reward 1e9 --checkpoint-freq 1 --num-env-runners 0 --num-cpus 2"
INSTALLED = {  # with the trials that each has, and their iterations
    f"rllib.examples.envs.custom_gym_env {SHORT}": [4],
    f"rllib.examples.connectors.mean_std_filtering {SHORT}": [4],
    f"rllib.examples.multi_agent.multi_agent_cartpole {SHORT} --num-agents 2 --num-policies 2": [4],
    "tune.examples.custom_func_checkpointing": [10] * 5,
    "tune.examples.tune_basic_example --smoke-test": [5] * 10,
}


@pytest.mark.matrix
@pytest.mark.parametrize("example", INSTALLED, ids=lambda example: example.split()[0])
def test_an_installed_example_runs_where_it_lies_is_killed_and_finishes(lab, example):
    module, *arguments = example.split()
    path = importlib.util.find_spec("ray").submodule_search_locations[0] + "/" + module.replace(".", "/")
    program = ["-m", f"ray.{module}"] if "custom" in module else [f"{path}.py"]
    job = lab.spawn("-m", "tune_resume", "run", *program, *arguments, cwd=lab.empty)
    results = Path(job.home, "ray_results")
    job.wait_until(lambda: any(iteration_of(folder) >= 2 for folder in results.glob("*/")))
    [driver] = psutil.Process(job.process.pid).children()
    driver.kill()

    assert job.process.wait(TIMEOUT) == 0, job.output
    [experiment] = results.iterdir()
    iterations = [list(range(1, count + 1)) for count in INSTALLED[example]]
    assert list(map(history, trial_folders(experiment))) == iterations
    assert len(attempts(experiment)) == 2
    assert "repeated, but" not in job.output or "custom_gym_env" in module  # which seeds from the system
    job.finish()
