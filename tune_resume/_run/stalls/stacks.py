"""Collects the Python stacks of a trial's processes, which are the actors in its placement group.

Each process lets `faulthandler` answer a signal, which works even while native code holds the GIL.
"""

import contextlib
import faulthandler
import linecache
import os
import re
import signal
import time
from collections import defaultdict
from pathlib import Path

import psutil
import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tune_resume._common.containment import contained, ignored
from tune_resume._common.wording import in_short
from tune_resume._ray.job import session_folder

_SIGNAL = getattr(signal, "SIGURG", 0)  # a process that does not expect it ignores it; Windows has none
_ANSWER_S = 0.5
_TIMEOUT_S = 20.0
_FRAME = re.compile(r'^  File "(.+)", line (\d+) in (.*)$', re.M)


def offer_stacks() -> None:
    """Have this worker write its stacks to a file whenever it gets the signal."""
    with contained("The failure of a trial that has stalled lacks its stacks"):
        group = ray.get_runtime_context().get_placement_group_id()
        if group and _SIGNAL:
            folder = _folder_of(group)
            folder.mkdir(parents=True, exist_ok=True)
            faulthandler.register(_SIGNAL, (folder / str(os.getpid())).open("a"))


def stacks_of(group: PlacementGroup) -> str:
    """Return the stacks of the processes in a placement group, as text. Equal ones are given once."""
    processes = defaultdict(list)  # by their stacks
    with ignored():
        nodes = set(ray.util.placement_group_table(group)["bundles_to_node_id"].values())
        task = ray.remote(num_cpus=0)(_stacks_on_this_node)
        places = [NodeAffinitySchedulingStrategy(node, soft=False) for node in nodes]
        calls = [task.options(scheduling_strategy=place).remote(group.id.hex()) for place in places]
        answered, _ = ray.wait(calls, num_returns=len(calls), timeout=_TIMEOUT_S)
        for answer in ray.get(answered):
            for name, stacks in answer.items():
                processes[stacks].append(name)
    sections = [f"Stacks of {in_short(names)}:\n{stacks}" for stacks, names in processes.items()]
    return "\n".join(sections) or "Its processes did not answer, so their stacks are unknown."


def _stacks_on_this_node(group: str) -> dict[str, str]:
    files = {}
    for file in sorted(_folder_of(group).glob("*")):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(int(file.name))
            name = f"{' '.join(process.cmdline()).strip()} (process {process.pid})"
            file.write_text("")
            process.send_signal(_SIGNAL)
            files[name] = file
    time.sleep(_ANSWER_S)
    dumps = {name: file.read_text() for name, file in files.items()}
    return {name: as_tracebacks(dump) for name, dump in dumps.items() if dump}


def as_tracebacks(dump: str) -> str:
    """Write the threads in a dump of `faulthandler` as Python writes a traceback, which `doctor` reads."""
    lines = []
    for thread in dump.split("\n\n"):
        lines.append("Thread (most recent call last):")
        for path, number, function in reversed(_FRAME.findall(thread)):
            lines.append(f'  File "{path}", line {number}, in {function}')
            if code := linecache.getline(path, int(number)).strip():
                lines.append(f"    {code}")
    return "\n".join(lines)


def _folder_of(group: str) -> Path:
    return session_folder() / "tune_resume_stacks" / group
