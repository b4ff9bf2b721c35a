#!/usr/bin/env bash
# sbatch trainers/slurm.sbatch --config configs/models/lewm-paper.yaml --data DATA.h5 --out DIR
# Every node must find DATA.h5; only the first uses DIR. A requeued job goes on from its last checkpoint.
#SBATCH --job-name=swm
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail
srun --kill-on-bad-exit swm train --nodes "$SLURM_NNODES" --devices "$SLURM_NTASKS_PER_NODE" "$@"
