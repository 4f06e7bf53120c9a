"""Code that was written for `Tuner.restore` works with `safe_restore`. Ray itself says what to expect."""

import json
import os
import pickle
import zipfile

import pytest
from ray import train, tune
from ray.exceptions import RayTaskError
from ray.tune.search import ConcurrencyLimiter, Searcher, SearchGenerator
from ray.tune.search.bohb import TuneBOHB

from tests.synthetic import point, run, write
from tune_resume import (
    DamagedRecord,
    ExperimentNotFound,
    IncompatibleRecord,
    ResumeError,
    ResumeRegistry,
    safe_restore,
)
from tune_resume._experiment.tune_state import misleading_state
from tune_resume._ray import search, space
from tune_resume._ray.tuner import TunerView

pytestmark = pytest.mark.every_ray

RunConfig = getattr(tune, "RunConfig", None) or train.RunConfig
ERRORS = [ResumeError, *ResumeError.__subclasses__()]


def objective(config):
    pass


def another(config):
    pass


def build_tuner(folder, param_space):
    run_config = RunConfig(name=folder.name, storage_path=str(folder.parent))
    return tune.Tuner(objective, param_space=param_space, run_config=run_config)


@pytest.fixture
def unstarted(tmp_path, monkeypatch):
    """The folder of a `Tuner` that was never fitted."""
    monkeypatch.setenv("RAY_AIR_LOCAL_CACHE_DIR", str(tmp_path))  # where Ray 2.8 writes tuner.pkl
    build_tuner(tmp_path / "exp", {"rate": 1})
    return tmp_path / "exp"


@pytest.mark.parametrize(
    ("place", "arguments", "cause"),
    [
        ("exp", {"trainable": another}, "not 'another'"),
        ("exp", {"trainable": "PPO"}, "not 'PPO'"),
        ("exp", {"param_space": {}}, "other keys"),
        ("exp", {"param_space": {"rate": 1, "depth": 2}}, "other keys"),
        ("exp", {"param_space": ["rate"]}, "must be a dict"),
        ("gone", {}, "does not exist"),
        ("", {}, "not an experiment's folder"),
    ],
)
def test_what_catches_a_refusal_of_rays_catches_ours(unstarted, place, arguments, cause):
    write(unstarted, [point("a")], trainable="objective", space={"rate": "1"})
    path, arguments = str(unstarted.parent / place), {"trainable": objective} | arguments
    with pytest.raises((ValueError, FileNotFoundError)) as rays:
        tune.Tuner.restore(path, **arguments)
    with pytest.raises(rays.type, match=cause) as ours:
        safe_restore(path, **arguments)
    assert isinstance(ours.value, ResumeError)


def test_an_experiment_that_never_ran_is_refused_as_rays_get_results_refuses_it(unstarted):
    with pytest.raises(RuntimeError):
        tune.Tuner.restore(str(unstarted), objective).get_results()
    with pytest.raises(RuntimeError, match="nothing to resume"):
        safe_restore(unstarted, objective).get_results()


def test_only_a_wrong_path_looks_like_a_missing_file():
    """A script that starts anew over `FileNotFoundError` must not do so over a damaged experiment."""
    assert [kind for kind in ERRORS if issubclass(kind, OSError)] == [ExperimentNotFound]


@pytest.mark.parametrize("kind", ERRORS)
@pytest.mark.parametrize("problems", [("one",), ("one", "two"), ("one", "two", "three")])
def test_an_error_keeps_its_class_and_problems_on_its_way_from_a_worker(kind, problems):
    """`OSError` takes two or three arguments for a number, a text and a file's name."""
    error = kind(*problems)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.problems, copy.args, str(copy)) == (kind, problems, problems, str(error))
    in_driver = RayTaskError("step", "the traceback", copy).as_instanceof_cause()
    assert isinstance(in_driver, kind)
    assert in_driver.problems == problems


def test_the_command_does_not_take_our_errors_for_those_of_json_or_the_storage(tmp_path):
    def error_of(path, code):
        output = run("diff", path, "--json", expect=code)
        return json.JSONDecoder().raw_decode(output, output.index("{"))[0]["error"]

    assert error_of(tmp_path / "gone", 2) == "ExperimentNotFound"
    (write(tmp_path, [point("a")]) / "tune_resume/manifest.json").write_text('{"format": 99}')
    assert error_of(tmp_path, 1) == "IncompatibleRecord"


def test_a_state_file_of_absurd_size_is_not_taken_for_one_that_was_cut_short(tmp_path):
    (file := tmp_path / "experiment_state-1.json").touch()
    os.truncate(file, 1 << 40)
    with pytest.raises(DamagedRecord, match=r"^\S+ is over .* MiB, the limit"):
        safe_restore(tmp_path)
    file.unlink()


def test_a_registry_from_a_newer_release_is_not_taken_for_a_damaged_one(tmp_path):
    with zipfile.ZipFile(file := tmp_path / "registry.zip", "w") as archive:
        archive.writestr("manifest.json", '{"format": 99}')
    with pytest.raises(IncompatibleRecord, match="saved by a newer tune_resume"):
        ResumeRegistry.load(file)


def test_a_scaling_config_in_the_space_is_read_as_a_tuner_reads_it(unstarted):
    param_space = {"rate": 1, "scaling_config": train.ScalingConfig(num_workers=2)}
    launched = TunerView(build_tuner(unstarted, dict(param_space))).arguments()["config"]
    assert space.as_dict(param_space) == launched != param_space


def test_an_earlier_state_file_stays_only_while_tune_picks_the_current_one():
    earlier, current, later = (f"experiment_state-2026-03-01_{hour}-00-00.json" for hour in (10, 11, 12))
    searcher = "searcher-state-2026-03-01_10-00-00.pkl"
    assert misleading_state([earlier, current, later, searcher, "tuner.pkl"], current) == [later, searcher]
    assert misleading_state([earlier], current) == [earlier]


@pytest.mark.parametrize(("kind", "takes"), [(Searcher, True), (TuneBOHB, False)])
def test_bohb_is_spared_results_after_a_trials_end_even_behind_a_limiter(kind, takes):
    searcher = object.__new__(kind)  # BOHB's constructor needs its library
    Searcher.__init__(searcher)
    assert search.takes_late_results(SearchGenerator(ConcurrencyLimiter(searcher, 2))) == takes
