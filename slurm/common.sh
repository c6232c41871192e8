# shellcheck shell=bash
# What the training scripts share. docs/cluster.md lists the variables.
set -euo pipefail

job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # srun does not inherit it

train() {
    requeueing bash "${BASH_SOURCE[0]%/*}/ranks.sh" train "$@"
}

# Run a command on every node, and requeue the job if it was stopped by its time limit or by preemption.
requeueing() {
    # USR1 would end torchrun before the ranks had saved, so they are told through a file.
    local stop=$PWD/.good-dist-stop-$job status=0 asked=false
    rm -f "$stop"
    trap 'asked=true; touch "$stop"' USR1
    trap : TERM # the ranks get it too, and need the time to save

    srun --ntasks-per-node=1 --kill-on-bad-exit "$@" "run.stop_file=$stop" &
    local step=$!
    while kill -0 "$step" 2>/dev/null; do wait "$step" || true; done # a trap ends a wait early
    wait "$step" || status=$?
    rm -f "$stop"

    if ((status == 0)); then $asked || return 0; else preempted || return "$status"; fi
    scontrol requeue "$job"
}

preempted() {
    [[ $(scontrol show job "$job") =~ PreemptTime=[0-9] ]]
}
