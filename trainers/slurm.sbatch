#!/usr/bin/env bash
# sbatch trainers/slurm.sbatch --config configs/models/lewm-paper.yaml --data DATA.h5 --out DIR
# DATA.h5 and DIR must be on a shared file system. A requeued job goes on from its last checkpoint.
#SBATCH --job-name=swm
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail
srun swm train --nodes "$SLURM_NNODES" --devices "$SLURM_NTASKS_PER_NODE" "$@"
