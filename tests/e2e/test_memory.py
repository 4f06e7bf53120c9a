"""Searchers, schedulers and stoppers go on as in the run that was never interrupted."""

import pytest

from tests.counting import elsewhere, history, launch, trial_folders
from tests.lab import PROJECTS, Lab, json_lines

PROGRAMS = PROJECTS / "memory"

pytestmark = [pytest.mark.every_ray, pytest.mark.slow]

NAMES = ["random", "optuna", "asha", "median", "own", "stopper", "hyperband", "pbt"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("memory"))
    whole = launch(lab, PROGRAMS / "searches.py").finish().answer
    lab.delete_project()
    resumed = elsewhere(lab, PROGRAMS / "resume_copies.py", *NAMES, "async pbt")
    assert "without its memory" not in resumed.output
    return lab, whole, resumed.answer


def outcome(results):
    return [(result["config"], result["iteration"], result["value"]) for result in results]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.promise
def test_a_resumed_search_ends_with_the_trials_of_the_uninterrupted_one(runs, name):
    lab, whole, resumed = runs
    assert outcome(resumed[name]) == outcome(whole[name])

    def histories(folder):
        return sorted(history(trial, "value") for trial in trial_folders(lab.results / folder))

    assert histories(f"{name}-killed") == histories(name)


def test_asynchronous_pbt_goes_on_with_its_mutated_configs(runs):
    """Its decisions depend on timing, so compare each trial with its own past."""
    lab, _, resumed = runs
    assert [(result["iteration"], result["error"]) for result in resumed["async pbt"]] == [(14, None)] * 3
    seen = {(0, 0)}
    trials = [
        json_lines(folder / "result.json") for folder in trial_folders(lab.results / "async pbt-killed")
    ]
    seen |= {(row["step"], row["value"]) for rows in trials for row in rows}
    for row in (row for rows in trials for row in rows):
        assert (row["step"] - 1, row["value"] - row["config"]["x"] * row["step"]) in seen


def test_the_schedulers_did_decide_something(runs):
    _, whole, _ = runs
    assert [result["iteration"] for result in whole["asha"]] == [20, 20, 2, 20, 20, 2]
    assert [result["iteration"] for result in whole["median"]] == [6, 6, 6, 2, 6, 2]
    assert [result["iteration"] for result in whole["own"]] == [3, 3, 1, 3, 3, 1]
    assert len({result["iteration"] for result in whole["hyperband"]}) > 1
    assert min(result["config"]["x"] for result in whole["pbt"]) > 5


def test_paused_trials_lose_no_rows(runs):
    lab, *_ = runs
    assert [history(folder) for folder in trial_folders(lab.results / "pbt")] == [list(range(1, 13))] * 2
