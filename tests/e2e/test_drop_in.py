"""What scripts that were written for `Tuner.restore` rely on, where it takes a run to see it."""

import pytest

from tests.counting import launch
from tests.lab import PROJECTS, Lab

pytestmark = [pytest.mark.slow, pytest.mark.every_ray]


@pytest.fixture(scope="module")
def seen(tmp_path_factory, shared_ray):
    lab = Lab(tmp_path_factory.mktemp("drop_in"), shared_ray)
    yield launch(lab, PROJECTS / "drop_in/habits.py").finish().answer
    lab.close()


def test_without_a_record_a_space_with_other_keys_is_refused(seen):
    assert "param_space has other keys than the launch's: x, y." in seen["other_keys"]


@pytest.mark.promise
def test_the_path_of_an_earlier_state_file_still_opens_and_the_folder_shows_the_newest(seen):
    assert seen["iterations"] == [2, 4]


def test_get_results_does_not_need_tunes_state(seen):
    assert seen["without_state"] == 4


@pytest.mark.contained("does not take the results")
def test_a_searcher_hears_a_failed_trial_go_on_and_may_have_forgotten_it(shared_lab):
    job = shared_lab.run(PROJECTS / "drop_in/listening_searcher.py")
    heard, ends, errors = job.answer
    assert (heard[-2:], ends, errors) == ([2, 3], 1, 0)
    assert job.output.count("The searcher does not take the results") == 1
