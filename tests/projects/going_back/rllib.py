"""An RLlib trial is forked and taken back. With "forks" in argv, its forks are resumed and loaded instead."""

import sys

from tune_resume import fork, load_algorithm, safe_restore

from driver import EXP, LAB, RESULTS, answer, start

CASE = sys.argv[1]


def notes():
    text = (LAB / f"{CASE}.notes").read_text()
    (LAB / f"{CASE}.notes").unlink()
    return text.splitlines()


def after(path, **options):
    assert not safe_restore(path, **options).fit().errors
    return notes()


start()
if "forks" in sys.argv:
    seen = {"same": after(RESULTS / "same"), "changed": after(RESULTS / "changed", config={"lr": 0.1})}
    algorithm = load_algorithm(RESULTS / "same", checkpoint=2)
    answer(seen | {"loaded": [algorithm.iteration, len(algorithm.local_replay_buffer or [])]})
else:
    from cases import config_of
    from ray import tune
    from runs import fit

    fit(CASE.split()[0], config_of(CASE).to_dict() | {"lr": tune.grid_search([0.003])}, stop=4)
    seen = {"first": notes()}
    for name in ("same", "changed"):
        fork(EXP, RESULTS / name, checkpoint=2)
    answer(seen | {"again": after(EXP, checkpoint=2), "reseeded": after(EXP, checkpoint=2, reseed=True)})
