"""Measure tune_resume and plain Ray in alternation: python -m benchmarks [--only NAME ...] [--rounds 3]"""

import argparse
import compileall
import tempfile
from functools import partial
from pathlib import Path

import tune_resume
from benchmarks import command, export, functions, history, ppo, scale, startup, state, sweep, wide
from tests.isolation import isolated

BENCHMARKS = {
    "sweep": sweep.on_disk,
    "s3": sweep.on_s3,
    "short": sweep.short,
    "slow-storage": sweep.on_slow_storage,
    "long": history.results,
    "scored": history.checkpoints,
    "long-ppo": history.ppo,
    "wide": wide.status,
    "optuna": wide.optunas_state,
    "passes": functions.passes,
    "saves": functions.saves,
    "own-checkpoints": functions.own_checkpoints,
    "ppo": ppo.throughput,
    "checkpoints": state.ppo,
    "dqn": partial(state.buffer, config="dqn", capacity=50_000, iterations=3),
    "sac": partial(state.buffer, config="sac", capacity=50_000, iterations=4),
    "dqn-million": partial(state.buffer, config="dqn", capacity=1_000_000, iterations=2),
    "sac-million": partial(state.buffer, config="sac", capacity=1_000_000, iterations=2),
    "dqn-images": partial(state.buffer, config="images", capacity=50_000, iterations=2),
    "large-model": state.large_model,
    "recording": startup.recording,
    "worker": startup.worker,
    "scale": scale.resumes,
    "status": scale.status,
    "run": command.overhead,
    "history": command.history,
    "export": export.actions,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    # pip has compiled Ray. Under PYTHONDONTWRITEBYTECODE, every process would compile our checkout anew.
    compileall.compile_dir(Path(tune_resume.__file__).parent, quiet=1)
    print("| Measure | Plain Ray | tune_resume | Result |\n|---|---|---|---|", flush=True)
    with isolated():
        for name in options.only:
            with tempfile.TemporaryDirectory(prefix="bench") as folder:
                for figure in BENCHMARKS[name](Path(folder), options.rounds):
                    print(figure, flush=True)


if __name__ == "__main__":
    main()
