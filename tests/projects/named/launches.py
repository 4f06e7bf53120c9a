"""Launches in a job with named actors, and resumes in jobs with and without them."""

import uuid

import ray
from ray.util.queue import Queue

from tune_resume import RegistryCallback, ResumeRegistry, safe_restore

from counting import tuner
from driver import RESULTS, answer, refusal, start

out = {}
LASTING = f"lasting-{uuid.uuid4().hex}"  # a namespace


@ray.remote(num_cpus=0)
class Syllabus:
    def level(self):
        return 7


def make_syllabus():
    return Syllabus.options(name="syllabus", get_if_exists=True).remote()


def study(config):
    syllabus = ray.get_actor("syllabus")
    return {"value": ray.get(syllabus.level.remote())}


def launch(name, callback):
    return tuner(study, {"x": 1}, callbacks=[callback], run={"name": name}).fit()


def values(name, **options):
    return [result.metrics.get("value") for result in safe_restore(RESULTS / name, **options).fit()]


def contents(name):
    return {path: path.read_bytes() for path in (RESULTS / name).rglob("*") if path.is_file()}


def new_job():
    ray.shutdown()
    start()


start()
of_another_job = Syllabus.options(name="foreign", namespace=LASTING, lifetime="detached").remote()
ray.get(of_another_job.level.remote())
new_job()
made_by_a_task = ray.remote(lambda: Syllabus.options(name="left", lifetime="detached").remote())
left = ray.get(made_by_a_task.remote())
like_rays_own = Queue(actor_options={"name": "stats", "namespace": "of_a_library"})

syllabus = make_syllabus()
queue = Queue(actor_options={"name": "inbox"})
remote = Syllabus.options(name="far", namespace=LASTING, lifetime="detached").remote()
pool = ray.util.placement_group([{"CPU": 0.01}], name="pool")
out["strict"] = refusal(launch, "strict", RegistryCallback(strict=True))
launch("by hand", RegistryCallback())
for actor in (left, remote, ray.get_actor("foreign", LASTING)):
    ray.kill(actor)

new_job()
out["finished"] = values("by hand")
before = contents("by hand")
out["refused"] = refusal(values, "by hand", num_samples=2)
out["is unchanged"] = contents("by hand") == before
syllabus = make_syllabus()
out["made by hand"] = values("by hand", num_samples=2, allow_missing=["far", "inbox", "pool"])

registry = ResumeRegistry()
registry.add_setup(make_syllabus)
launch("by setup", RegistryCallback(registry, strict=True))
answer(out)
