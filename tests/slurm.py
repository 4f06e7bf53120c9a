"""A real SLURM of one node. It runs in a container, and keeps its key, settings and state in the lab."""

import os
import re
import secrets
import sys
import time
from pathlib import Path

from tests.container import Container

CPUS = os.cpu_count() + 1  # of the node: a number that Ray would not find by itself
GRACE_TIME_S = 120

SETTINGS = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={root}/munge.socket,cred_expire=5  # a requeued job waits this long
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs={cpus}
PartitionName=usual Nodes=localhost PriorityTier=1 GraceTime={grace} Default=YES
PartitionName=urgent Nodes=localhost PriorityTier=2
"""
DAEMONS = """
munged --foreground --force --key-file="$0/munge.key" --socket="$0/munge.socket" \
    --pid-file="$0/munge.pid" --seed-file="$0/munge.seed" &
until [ -S "$0/munge.socket" ]; do sleep 0.05; done
slurmctld -D &
slurmd -D &
wait
"""


class Slurm:
    """The cluster. Its jobs start in the lab's project, with this Python first on their path."""

    def __init__(self, lab):
        root, self._lab = lab.root / "slurm", lab
        root.mkdir()
        (root / "munge.key").write_bytes(secrets.token_bytes(128))
        (root / "slurm.conf").write_text(SETTINGS.format(root=root, cpus=CPUS, grace=GRACE_TIME_S))
        (root / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would ask systemd for a scope
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
        env = {"SLURM_CONF": str(root / "slurm.conf"), "PATH": path}
        self.node = Container(lab, "bash", "-c", DAEMONS, root, env=env)
        self.run = self.node.run
        self.wait_until(lambda: "idle" in self.node.enter("sinfo").finish(expect=None).output)

    def submit(self, *arguments):
        return self.run("sbatch", "--parsable", f"--cpus-per-task={CPUS}", *arguments)

    def show(self, job):
        """The fields of `scontrol show job`."""
        return dict(re.findall(r"(\w+)=(\S*)", self.run("scontrol", "show", "job", job)))

    def output(self, job):
        log = self._lab.project / f"slurm-{job}.out"
        return log.read_text(errors="replace") if log.exists() else ""

    def wait_until(self, condition):
        return self.node.job.wait_until(lambda: condition() or time.sleep(0.3))

    def wait_for_end(self, job):
        """Wait until a job has left the queue for good, and return its fields."""
        self.wait_until(lambda: job not in self.run("squeue", "--noheader", "--format=%i").split())
        return self.show(job)
