"""One story for every object store: a kill that leaves a stale checkpoint, a resume and a rewind."""

import json

from tests.counting import contents, expected, history, launch, steps
from tests.lab import PROJECTS
from tests.s3 import download
from tests.synthetic import run

PROGRAM = PROJECTS / "storage/on_a_store.py"
MARK = "tune_resume_set_aside.txt"


def marked(trial):
    return sorted(int(mark.parent.name[-6:]) for mark in trial.glob(f"*/{MARK}"))


def use_store(lab, kind, options):
    """Point the lab's programs at a prefix of its own, which is returned."""
    # pyarrow's Azure client stalls on a listing of an unlucky length, which the bare name happens to give.
    results = f"bucket/{lab.root.name}-runs"
    lab.env |= {"STORE": json.dumps([kind, options]), "RESULTS": results, "EXP": f"{results}/exp"}
    return lab.env["EXP"]


def kill_with_a_stale_checkpoint(lab):
    (hold := lab.root / "hold-unjournaled").touch()
    job = launch(lab, PROGRAM, "launch")
    job.wait_until((lab.root / "is-held").exists)
    job.kill()
    hold.unlink()


def copy_of(lab, filesystem, name):
    return download(filesystem, lab.env["EXP"], lab.root / name)


def resume_and_rewind(lab):
    return launch(lab, PROGRAM, "resume", "rewind").finish()


def assert_nothing_is_mixed_or_lost(lab, job, before, filesystem):
    """Check the end of the story. `before` is a copy from after the kill."""
    after = copy_of(lab, filesystem, "after")
    assert job.answer == [
        {"value": expected(1, 6), "kept": [0, 1, 3, 4, 5, 6]},
        {"value": expected(1, 4) + 10 * (5 + 6), "kept": [0, 1, 3, 4, 7, 8]},
    ]
    assert steps(lab) == [1, 2, 3, 3, 4, 5, 6, 5, 6]
    assert history(after / "trial") == [1, 2, 3, 4, 5, 6] and marked(after / "trial") == [2, 5, 6]
    then, now = (contents(copy / "trial/checkpoint_000002") for copy in (before, after))
    assert (
        [data for file, data in sorted(now.items()) if file.name != MARK]
        == [then[f] for f in sorted(then)]
        != []
    )

    replaced = after / "tune_resume/experiment-1/replaced"
    assert history(replaced / "3/trial", "value")[-1] == expected(1, 6)
    assert not list(replaced.rglob("checkpoint_*")) and list(replaced.glob("3/basic-variant-state-*"))
    listed = json.loads(run("status", after, "--trial", "best", "--json"))["checkpoints"]
    assert [int(checkpoint["path"][-6:]) for checkpoint in listed] == job.answer[-1]["kept"]
