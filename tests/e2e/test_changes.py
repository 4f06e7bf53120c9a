"""Changing course at a resume, and what happens to failed trials."""

import pytest

from tests.counting import attempts, csv_rows, expected, history, launch, trial_folders
from tests.lab import PROJECTS, Lab
from tune_resume._experiment.reading import read_experiment
from tune_resume._record.folder import Folder

PROGRAMS = PROJECTS / "changes"


def run_module(factory, program):
    lab = Lab(factory.mktemp("changes"))
    lab.copy(PROGRAMS / "runs.py")
    job = launch(lab, program).finish()
    return lab, job.answer, job.output


@pytest.fixture(scope="module")
def longer(tmp_path_factory):
    return run_module(tmp_path_factory, PROGRAMS / "going_further.py")


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    return run_module(tmp_path_factory, PROGRAMS / "after_trouble.py")


def iterations(results):
    return [result["iteration"] for result in results]


@pytest.mark.every_ray
@pytest.mark.slow
class TestGoingFurther:
    @pytest.mark.promise
    def test_five_iterations_extended_to_twelve_are_twelve_at_once(self, longer):
        lab, out, log = longer
        folder = trial_folders(lab.results / "longer")[0]
        assert out["longer"][0]["value"] == expected(1, 12)
        assert history(folder, "value") == [expected(1, step) for step in range(1, 13)]
        assert [row["done"] for row in csv_rows(folder)] == ["False"] * 11 + ["True"]
        assert "stop: {'training_iteration': 5} -> {'training_iteration': 12}" in log

    @pytest.mark.promise
    def test_changes_stay_in_force_and_overrides_reach_only_trials_that_run(self, longer):
        lab, out, _ = longer
        assert [result["value"] for result in out["more"]] == [expected(1, 12), expected(10, 12)]
        assert [len((lab.root / name).read_text()) for name in ("old", "new")] == [5, 7 + 12]
        assert attempts(lab.results / "longer")[2]["changes"] == [
            "num_samples: 1 -> 2",
            "config[scale]: None -> 10",
        ]

    def test_changes_that_cannot_work_are_refused(self, longer):
        _, out, _ = longer
        assert "makes 1 trials, and 2 exist already" in out["fewer"]
        assert 'config["x"] cannot change at a resume, because it is searched' in out["searched"]
        assert "stop=5 cannot be used" in out["nonsense"]
        assert "num_samples=0 cannot be used" in out["nonsense"]

    @pytest.mark.promise
    def test_an_optuna_study_grows_from_four_trials_to_the_eight_that_it_would_have_made(self, longer):
        _, out, _ = longer
        assert len(out["grown"]) == 8
        assert [r["config"] for r in out["grown"]] == [r["config"] for r in out["at once"]]

    def test_a_trial_that_the_scheduler_stopped_stays_stopped(self, longer):
        assert iterations(longer[1]["asha"]) == [6, 2]

    def test_a_finished_trial_without_a_checkpoint_is_named_and_left_alone(self, longer):
        _, out, log = longer
        assert iterations(out["unsaved"]) == [2]
        assert f"count_{out['unsaved'][0]['id']} has no checkpoint to go on from" in log

    def test_a_misspelt_stopping_key_stops_at_once_and_can_be_mended(self, longer):
        _, out, _ = longer
        assert "Did you mean 'training_iteration'?" in out["typo"]
        assert "stop={'training_iteration': 3}" in out["typo"]
        assert out["mended"][0]["value"] == expected(1, 3)


@pytest.mark.slow
class TestAfterTrouble:
    def test_failed_trials_are_skipped_with_a_hint_and_keep_their_errors(self, failures):
        _, out, log = failures
        assert ["boom" in str(result["error"]) for result in out["skipped"]] == [True, True, False]
        assert "2 failed trials are skipped. resume_errored=True" in log

    def test_a_worker_that_crashes_has_failed_unlike_one_that_loses_its_node(self, failures):
        lab, *_ = failures
        [trial] = read_experiment(Folder.at(lab.results / "crash")).in_order()
        assert (trial.has_failed, len(trial.failures)) == (True, 1)

    def test_with_both_flags_a_trial_resumes_if_it_has_a_checkpoint_and_restarts_if_not(self, failures):
        _, out, _ = failures
        assert [(r["value"], r["error"]) for r in out["both"]] == [(expected(x, 4), None) for x in (1, 2, 3)]
        assert out["rerun"] == [[1, 3], [1, 4], [2, 1], [2, 2], [2, 3], [2, 4]]

    def test_trials_that_fail_fast_cut_short_are_unfinished(self, failures):
        assert iterations(failures[1]["fast"]) == [2, 4, 4]

    def test_resume_unfinished_false_passes_over_them_for_now(self, failures):
        assert iterations(failures[1]["passed over"])[1] in (None, 1)

    def test_a_spent_budget_stays_spent_until_a_new_one_is_given(self, failures):
        _, out, _ = failures
        assert len(out["cut"]) == len(out["spent"]) == 1
        assert [result["value"] for result in out["renewed"]] == [expected(6, 4), expected(7, 4)]

    def test_hyperband_does_not_wait_for_a_trial_that_was_cut_without_a_checkpoint(self, failures):
        _, out, _ = failures
        assert max(filter(None, iterations(out["band"]))) < 9
        assert (len(out["band again"]), max(iterations(out["band again"]))) == (9, 9)

    def test_trials_that_can_never_fit_are_refused_and_can_be_made_to_fit(self, failures):
        _, out, _ = failures
        assert "needs 2 CPU (there is 1)" in out["too big"]
        assert "resources=" in out["too big"]
        assert iterations(out["small"]) == [3, 3, 3]
        assert 1 <= out["most"] <= 2
        assert iterations(out["reused"]) == [2, 2, 2, 2]
