#!/usr/bin/env bash
# Each array task forecasts one season of a backtest, counting from 1, and the last to end sums them up.
# The arguments are those of the command.
#
#   sbatch --array=1-6 slurm/backtest.sbatch --seasons 6 data.source=sales.csv run.dir=runs/backtest
#SBATCH --job-name=good-dist-backtest
#SBATCH --nodes=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --ntasks-per-node=1
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Slurm runs a copy of this script, so ask it where the original lies.
scripts=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/[^/]*\.sbatch.*|\1|p' | sed -n 1p)
source "$scripts/common.sh"

requeueing bash "$scripts/ranks.sh" backtest "--only=${SLURM_ARRAY_TASK_ID:?give sbatch an --array}" "$@"
