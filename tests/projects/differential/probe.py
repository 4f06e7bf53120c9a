"""Copied into each project: switches the callback on or off, and notes what a run and its trials saw."""

import builtins
import json
import os
import re
import signal
import sys
from pathlib import Path

from ray import tune

LAB = Path(os.environ["LAB"])
TIMING = re.compile(r"time|date|pid|trial_id|perf|throughput")
HEAVY = ("gymnasium", "torch", "ray.rllib", "sklearn", "cryptography", "mlflow", "wandb", "lightning")


def callbacks():
    if not (LAB / "record").exists():
        return []
    from tune_resume import RegistryCallback

    return [RegistryCallback()]


def run_config(**options):
    options["callbacks"] = [*options.get("callbacks", ()), *callbacks()]
    return tune.RunConfig(**{"name": "exp", "storage_path": os.environ["RESULTS"], **options})


def observe(label, **more):
    """Call it in a trial, or in a process that a trial has started."""
    import threadpoolctl

    project = str(LAB / "project")
    own = {n: vars(m) for n, m in list(sys.modules.items()) if type(m) is type(sys) and "__main" not in n}
    seen = {
        "environment": dict(os.environ),
        "path": sys.path,
        "directory": os.getcwd(),
        "threads": sorted(
            (pool["user_api"], pool["num_threads"]) for pool in threadpoolctl.threadpool_info()
        ),
        "imported": [name for name in HEAVY if name in sys.modules],
        "modules": {
            name: [module["__file__"], type(module["__loader__"]).__name__, list(module.get("__path__", ()))]
            for name, module in own.items()
            if project in f"{module.get('__file__')}{module.get('__path__')}"
        },
        "built-ins": [repr(builtins.open), repr(os.stat)],
        "signals": [getattr(signal.getsignal(n), "__name__", "") for n in (signal.SIGTERM, signal.SIGUSR1)],
        **more,
    }
    (LAB / f"seen-{label}.json").write_text(json.dumps(seen, default=repr))


def finish(results, only=None):
    """Call it with the `ResultGrid`. `only` names the metrics to compare, where others are random."""

    def described(result):
        metrics = {k: v for k, v in result.metrics.items() if not TIMING.search(k) and k != "config"}
        return {
            "config": None if only else repr(result.config),
            "metrics": {key: repr(value) for key, value in metrics.items() if not only or key in only},
            "error": type(result.error).__name__,
            "checkpoint": result.checkpoint and Path(result.checkpoint.path).name,
            "kept": [Path(checkpoint.path).name for checkpoint, _ in result.best_checkpoints or ()],
        }

    (LAB / "seen-results.json").write_text(json.dumps(list(map(described, results))))
