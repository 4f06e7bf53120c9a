import os

import probe
import ray


@ray.remote(num_cpus=0)
def look():
    probe.observe("task")
    return os.environ["FLAVOUR"]
