"""What the user's callbacks and schedulers hold after kills."""

import pytest

from tests import counting
from tests.lab import PROJECTS

pytestmark = pytest.mark.slow

TRACKERS = PROJECTS / "trackers"


def uninterrupted(x):
    steps = [[counting.expected(x, step), *["checkpoint"] * (step % 3 == 0)] for step in range(1, 10)]
    return ["start", *(event for events in steps for event in events), "end"]


@pytest.mark.every_ray
@pytest.mark.promise
def test_a_callback_ends_with_the_state_of_an_uninterrupted_run_and_the_tuner_shows_it(lab):
    lab.copy("trackers/listeners.py")
    first, second = counting.hold(lab, 6), counting.hold(lab, 9)
    counting.kill_at(lab, counting.launch(lab, TRACKERS / "tallied.py"), first, trials=2)
    lab.delete_project()
    counting.kill_at(lab, counting.start_resume(lab), second, trials=2)
    shown = lab.run_elsewhere(TRACKERS / "shown.py").answer

    assert len(shown["events"]) == 2
    assert shown["events"] == {x: uninterrupted(int(x)) for x in shown["events"]}
    for folder in counting.trial_folders(lab.experiment):
        assert counting.history(folder, "heard") == [2, 3, 4, 6, 7, 8, 10, 11, 12]
    assert shown["is_same"]
    assert shown["callbacks"] == ["RegistryCallback", "Tally"]
    assert shown["run"] == ["exp", str(lab.results), {"training_iteration": 9}, 3]
    assert shown["search"] == ["value", 2, 2]
    assert shown["learned"] == sorted(counting.expected(int(x), 9) for x in shown["events"])
    assert "run_config.stop was set on the restored Tuner" in shown["refused"]


def test_a_trial_keeps_what_its_scheduler_allocated_until_the_user_asks_for_other_resources(lab):
    lab.copy("trackers/listeners.py")
    first, second = counting.hold(lab, 4), counting.hold(lab, 6)
    counting.kill_at(lab, counting.launch(lab, TRACKERS / "resized.py"), first)
    counting.kill_at(lab, counting.start_resume(lab), second)
    counting.resume(lab, "resources={'cpu': 0.5}")

    [folder] = counting.trial_folders(lab.experiment)
    assert counting.history(folder, "cpus") == [1, 1, 2, 2, 2, 0.5, 0.5]
