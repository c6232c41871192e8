#!/usr/bin/env bash
# Each array task works on one shared sweep, until it has --trials in all. The arguments are those of the command.
#
#   sbatch --array=0-7 slurm/sweep.sbatch --trials 64 data.source=sales.csv task.targets=north run.dir=runs/sweep
#SBATCH --job-name=good-dist-sweep
#SBATCH --nodes=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --ntasks-per-node=1
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Slurm runs a copy of this script, so ask it where the original lies.
source "$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/[^/]*\.sbatch.*|\1|p' | sed -n 1p)/common.sh"

read -ra python <<<"${GOOD_DIST_PYTHON:-python}"
requeueing "${python[@]}" -m good_dist sweep "--ranks=${RANKS_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}" "$@"
