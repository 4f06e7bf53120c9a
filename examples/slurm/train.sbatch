#!/bin/bash
#SBATCH --job-name=cartpole
#SBATCH --time=04:00:00
#SBATCH --cpus-per-task=2
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@120

# The results must be on storage that every node can reach.
python train.py "${RESULTS:-$HOME/ray_results}" &
driver=$!

# "B:" signals only this shell, two minutes before the time limit. The driver saves and returns.
trap 'kill -USR1 "$driver"; wait "$driver"; scontrol requeue "$SLURM_JOB_ID"' USR1
trap 'kill -TERM "$driver"; wait "$driver"' TERM
wait "$driver"
