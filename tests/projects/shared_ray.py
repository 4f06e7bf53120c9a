"""Keeps a Ray with two CPUs and a GPU running, and answers with the variables that lead to it."""

import os
import signal

from ray.cluster_utils import Cluster

from driver import answer

node = {"num_cpus": 2, "num_gpus": 1, "include_dashboard": False}
cluster = Cluster(initialize_head=True, head_node_args=node)
credentials = {name: value for name, value in os.environ.items() if name.startswith("RAY_AUTH_")}
answer({"RAY_ADDRESS": cluster.address, **credentials})
signal.pause()
