#!/usr/bin/env bash
# The weekly job: train on a new log from last week's run, and serve the result if it is no worse than the baselines.
#
#   docs/weekly.sh FOLDER LOG [--config FILE] [key=value ...]
#
# FOLDER/served is the export to serve, and FOLDER/previous links to the run that made it. A run is named after its log.
set -euo pipefail

folder=${1:?give a folder and a log} log=${2:?give a folder and a log}
shift 2
name=$(basename "$log")
run=$folder/runs/$name

if [[ $folder/previous -ef $run ]]; then
    echo "The forecast from $name is already served. Give each week's log a name of its own."
    exit
fi

start=() compare=()
if [[ -d $folder/previous ]]; then
    previous=$(realpath "$folder/previous")
    start=("train.start_from=$previous") compare=("--previous=$previous")
fi

good-dist train "$@" "data.source=$log" "run.dir=$run" "${start[@]}"
good-dist promote "$run" --to "$folder/served" "${compare[@]}" ${TOLERATE_NOISE:+--tolerate-noise}
ln -sfn "runs/$name" "$folder/previous"
