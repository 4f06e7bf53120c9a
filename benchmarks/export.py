"""What one action costs, from `load_agent` and from the exported file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import compared
from tests.exports import train
from tests.lab import Lab

PROGRAM = Path(__file__).parent / "programs/actions.py"
AGENTS = {
    "new-ppo": "PPO with a filter",
    "old-ppo": "the same on the old stack",
    "new-lstm": "PPO with an LSTM",
    "new-sac": "SAC",
}


def actions(folder: Path, rounds: int) -> Iterator[str]:
    with contextlib.closing(Lab(folder)) as lab:
        train(lab, AGENTS)
        measured = lab.run_elsewhere(PROGRAM, rounds, *AGENTS).answer
    for name, what in AGENTS.items():
        by_agent, by_file = measured[name]
        yield compared(f"`agent.act` against the file, {what}", {False: by_agent, True: by_file}, "µs")
