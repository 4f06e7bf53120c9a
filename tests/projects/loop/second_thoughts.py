"""One loop is changed, refused, taken back, forked and loaded, and another starts from a bare checkpoint."""

import hashlib
import shutil
import sys

from looping import loop, seeded
from witness import weights_of

import tune_resume
from tune_resume import artifact, fork, resume_or_build, safe_restore

from driver import LAB, RESULTS, answer, refusal, start

CASE, RUN = f"PPO {sys.argv[1]} plain", RESULTS / "run"


def run(name, end, path=RUN, settings=None, extra=None, **options):
    config = seeded(CASE, **settings or {})
    config.map = extra
    with resume_or_build(config, path, checkpoint_frequency=1, **options) as algorithm:
        began = algorithm.iteration, weights_of(algorithm)
        outcome = loop(algorithm, name, end)
    assert type(algorithm) is config.algo_class and "train" not in vars(algorithm)
    algorithm.save(str(LAB / "bare"))
    algorithm.stop()
    return {"began": began, **outcome}


def contents():
    return {path: path.read_bytes() for path in RUN.rglob("*") if path.is_file()}


start()
seen = {"nowhere": refusal(run, "", 1, checkpoint=2), "first": run("first", 4)}
fork(RUN, RESULTS / "fork", checkpoint=2)
before = contents()
seen["network"] = refusal(run, "", 5, settings={"network": {"fcnet_hiddens": [9]}})
seen["absent"] = refusal(run, "", 5, checkpoint=7)
seen["restore"] = refusal(safe_restore, RUN)
seen["checkpoint"] = refusal(run, "", 5, LAB / "bare")
seen["is_untouched"] = contents() == before
seen["again"] = run("again", 4, checkpoint=2)
seen["requeued"] = run("requeued", 5, checkpoint=2)
seen["reseeded"] = run("reseeded", 4, checkpoint=2, reseed=True)
seen["slower"] = run("slower", 4, checkpoint=3, settings={"lr": 0.0})
seen["loaded"] = weights_of(tune_resume.load_algorithm(RUN))
seen["policies"] = tune_resume.policy_ids(RUN, checkpoint=2)
warm = tune_resume.warm_start(seeded(CASE), {"default_policy": RUN}).build()
seen["warm"] = weights_of(warm)
shutil.move(RUN, RESULTS / "moved")
seen["forked"] = run("forked", 4, RESULTS / "fork")

plain = seeded(CASE).build()
seen["bare"] = loop(plain, "bare", 2)
plain.save(str(LAB / "old"))
seen["fixed"] = refusal(run, "", 3, RESULTS / "refused", {"lr": 0.1}, start_from=LAB / "old")
seen["started"] = run("started", 2, RESULTS / "started", start_from=LAB / "old")
shutil.rmtree(LAB / "old")
seen["went_on"] = run("went on", 3, RESULTS / "started", start_from=LAB / "old")

(LAB / "map.txt").write_text("a map")
seen["cloned"] = run(
    "cloned", 5, RESULTS / "cloned", {"lr": 0.0}, artifact(LAB / "map.txt"), start_from=RESULTS / "moved"
)
fork(RESULTS / "cloned", RESULTS / "gift")
digest = hashlib.sha256(b"a map").hexdigest()
seen["artifact"] = (RESULTS / "gift/tune_resume/blobs" / digest).read_text()
answer(seen)
