#!/bin/bash
#SBATCH --job-name=cartpole
#SBATCH --time=04:00:00
#SBATCH --cpus-per-task=2
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=USR1@120

# If this shell died of the job's SIGTERM, it would take the driver with it.
trap : TERM

# srun makes the driver a job step, and only steps are warned of a preemption.
# The results must be on storage that every node can reach.
srun --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    tune-resume run train.py "${RESULTS:-$HOME/ray_results}" "$@"
status=$?

# After a warning the job still runs, and would count as finished if it ended now.
# After scancel or scontrol requeue it no longer does, and SLURM has decided what comes next.
state=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T)
if [[ $state == RUNNING ]] && ((status == 128 + $(kill -l USR1) || status == 128 + $(kill -l TERM))); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
