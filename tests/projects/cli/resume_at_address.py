"""Starts a cluster with a resource of its own, and runs the command in argv against it."""

import subprocess
import sys

import ray

from driver import answer

cluster = ray.init(num_cpus=2, resources={"only_here": 2}, include_dashboard=False)
options = ["--address", cluster.address_info["gcs_address"], "--resources", "cpu=1,only_here=1"]
answer(subprocess.call([*sys.argv[1:], *options]))
