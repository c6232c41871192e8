#!/usr/bin/env bash
# Trains one run per array task: task N takes the Nth choice before "--", counting from 0, or else seed N.
#
#   sbatch --array=0-4 slurm/array.sbatch run.dir=runs/seeds
#   sbatch --array=0-1 slurm/array.sbatch task.targets=north task.targets=far -- data.source=sales.csv
#   sbatch --array=0-2 slurm/array.sbatch configs/paper_st[123].yaml --
#SBATCH --job-name=good-dist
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

task=${SLURM_ARRAY_TASK_ID:?give sbatch an --array} choice=train.seed=$SLURM_ARRAY_TASK_ID settings=()
for argument; do
    if [[ $argument == -- ]]; then
        choice=${settings[task]:?there is no choice for this task. Give --array=0-$((${#settings[@]} - 1)).}
        settings=()
    else
        settings+=("$argument")
    fi
done
[[ $choice == *=* ]] || choice=--config=$choice

runs=runs/array-$SLURM_ARRAY_JOB_ID
for setting in "${settings[@]}"; do
    [[ $setting != run.dir=* ]] || runs=${setting#run.dir=}
done
export WANDB_RUN_GROUP=${WANDB_RUN_GROUP:-${runs##*/}}
train "${settings[@]}" "$choice" "run.dir=$runs/$task"
