"""`ResumeRegistry` on its own."""

import pytest

from tests.counting import elsewhere
from tests.lab import PROJECTS

PROGRAMS = PROJECTS / "registry"


@pytest.mark.every_ray
@pytest.mark.slow
def test_every_kind_of_name_comes_back_without_the_project_also_after_reconnecting(lab):
    lab.copy(PROGRAMS / "toys.py")
    names = lab.run(PROGRAMS / "save.py").answer
    assert names.pop("setup")[0].startswith("register-")
    assert names == {
        "action distribution": ["dist"],
        "connector": ["connector"],
        "env": ["before", "by hand"],
        "gymnasium": ["Short-v0"],
        "input": ["input"],
        "model": ["model"],
        "old-stack connector": ["mine"],
        "preprocessor": ["pre"],
        "trainable": ["trainable"],
    }
    lab.delete_project()

    seen, setup_calls = elsewhere(lab, PROGRAMS / "load.py").answer

    assert seen == [["from __main__", "from a module", "by setup", 3]] * 2
    assert setup_calls == ["by setup"]
