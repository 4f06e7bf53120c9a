"""A cluster whose nodes each have a cache of their own. Start it before the project is importable."""

import os
import sys

import ray
from ray.cluster_utils import Cluster

from driver import LAB


def start_cluster(name, python=sys.executable):
    os.environ["TUNE_RESUME_CACHE"] = str(LAB / f"{name}-head")
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    os.environ["TUNE_RESUME_CACHE"] = str(LAB / f"{name}-worker")
    own, sys.executable = sys.executable, python
    node = cluster.add_node(num_cpus=1)
    sys.executable, os.environ["TUNE_RESUME_CACHE"] = own, str(LAB / f"{name}-driver")
    ray.init(cluster.address)
    return cluster, node
