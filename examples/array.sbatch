#!/bin/bash
# Shares the planned runs of pytorch_maml.py among 8 jobs. From the repository's root, with the
# client and PyTorch installed and METABOUND_URL and METABOUND_TOKEN exported:
#
#   sbatch examples/array.sbatch
#
# A job that is pre-empted, or submitted again, skips its finished runs. Afterwards:
#
#   metabound push                    # what the nodes could not send
#   metabound missing pytorch-maml
#   metabound report pytorch-maml --loss zero_one
#
#SBATCH --job-name=metabound
#SBATCH --array=0-7
#SBATCH --cpus-per-task=1
#SBATCH --mem=2G
#SBATCH --time=00:10:00
#SBATCH --requeue
#SBATCH --open-mode=append

set -euo pipefail

# The spool is in your home folder unless METABOUND_SPOOL is set. Keep it on storage that outlives
# the job and that the login node sees, not in a node's scratch folder.
export OMP_NUM_THREADS="${SLURM_CPUS_PER_TASK:-1}"
exec python examples/pytorch_maml.py
