#!/bin/bash
#SBATCH --job-name=hairpin
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=01:10:00
#SBATCH --requeue
#SBATCH --no-kill

# Submit from a shared folder, with Hairpin's environment active: sbatch train.slurm MAPS
# A job that is requeued, or that loses a worker or a node, resumes its run.
set -euo pipefail
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
workers=$((SLURM_JOB_NUM_NODES * SLURM_CPUS_PER_TASK))

srun --no-kill --kill-on-bad-exit=0 --cpus-per-task "$SLURM_CPUS_PER_TASK" torchrun \
    --nnodes "1:$SLURM_JOB_NUM_NODES" --nproc-per-node "$SLURM_CPUS_PER_TASK" --max-restarts 5 \
    --rdzv-backend c10d --rdzv-endpoint "$first_node:29400" --rdzv-id "$SLURM_JOB_ID" \
    -m hairpin train traffic --maps "$1" --minutes 60 --out "runs/traffic-$SLURM_JOB_ID" \
    --ppo.worlds $((256 * workers)) --ppo.minibatch $((1024 * workers))
