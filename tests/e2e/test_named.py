"""Named actors and placement groups, which no record can hold."""

import pytest

from tests import counting
from tests.lab import PROJECTS, Lab

pytestmark = [pytest.mark.every_ray, pytest.mark.slow]


@pytest.fixture(scope="module")
def ran(tmp_path_factory, shared_ray):
    lab = Lab(tmp_path_factory.mktemp("named"), shared_ray)
    yield lab, counting.launch(lab, PROJECTS / "named/launches.py").finish().answer
    lab.close()


def test_a_strict_launch_names_those_of_the_user_and_no_others(ran):
    _, out = ran
    for named in ("actor 'syllabus'", "actor 'inbox'", "actor 'far' in the namespace", "group 'pool'"):
        assert named in out["strict"]
    assert not any(f"'{name}'" in out["strict"] for name in ("foreign", "left", "stats"))


@pytest.mark.promise
def test_a_resume_without_them_is_refused_and_changes_nothing(ran):
    _, out = ran
    assert all(f"'{name}'" in out["refused"] for name in ("syllabus", "inbox", "far", "pool"))
    assert out["is unchanged"]
    assert out["finished"] == [7]


def test_the_script_that_resumes_makes_one_and_does_without_the_others(ran):
    lab, out = ran
    assert out["made by hand"] == [7, 7]
    last = counting.attempts(lab.results / "by hand")[-1]
    assert [thing["name"] for thing in last["named"]] == ["syllabus"]


def test_a_setup_function_makes_one_for_a_resume_from_the_path_alone(ran):
    lab, _ = ran
    lab.delete_project()
    program = "start()\nanswer(summary(safe_restore(RESULTS / 'by setup', num_samples=2).fit()))"
    assert [result["value"] for result in counting.elsewhere(lab, program).answer] == [7, 7]
