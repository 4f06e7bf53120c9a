"""What the tests of exported agents have in common."""

import sys

import numpy as np

from tests.lab import PROJECTS

PROGRAMS = PROJECTS / "export"


def train(lab, names, python=sys.executable, in_script=False):
    """Train these kinds of agent of kinds.py, and delete the project. A script's code is pickled by value."""
    program = PROGRAMS / "train.py"
    if in_script:
        script = program.read_text().replace("import kinds\n", "").replace("kinds.", "")
        program = (PROGRAMS / "kinds.py").read_text() + script
    else:
        lab.copy("export/kinds.py")
    lab.run(program, *names, python=python)
    lab.delete_project()


def export(lab, names, python=sys.executable):
    """Export the agents. Returns the refusal of each, or else its file's actions and the agent's."""
    refusals = lab.run_elsewhere(PROGRAMS / "export.py", *names, python=python).answer
    return refusals | lab.run_elsewhere(PROGRAMS / "play.py").answer


def assert_acts_alike(outcome):
    assert not isinstance(outcome, str), outcome
    from_file, from_agent = outcome
    assert len(set(from_agent)) > 1, "an agent that always does the same shows nothing"
    np.testing.assert_allclose(from_file, from_agent, rtol=1e-4, atol=1e-4)
