#!/bin/bash
#SBATCH --array=1-8
#SBATCH --cpus-per-task=4
# One shard of a batch for each task of a Slurm job array:
#
#     sbatch examples/slurm-batch.sh rows.csv results -- sha256sum '{path}'
#
# Task K writes results/K.csv. Submit it again to go on after a time limit or a lost node.
set -euo pipefail
input=$1 results=$2
shift 2

# A jail's scratch needs a local file system, and the home folder of a cluster is seldom on one.
export SUBJAIL_HOME=${SUBJAIL_HOME:-${TMPDIR:-/var/tmp}/subjail-$(id -u)}
mkdir -p "$results"
exec subjail batch "$input" --out "$results/$SLURM_ARRAY_TASK_ID.csv" \
    --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" --parallel "${SLURM_CPUS_PER_TASK:-4}" "$@"
