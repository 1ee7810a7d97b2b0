#!/bin/bash
# Runs a lancefeed worker and torchrun on each node of a Slurm job, and ends them together.
#
#   sbatch --nodes 4 --gpus-per-node 8 --exclusive deploy/slurm/train.sh ROOT train.py --its-flags
#
# ROOT holds the tables, and the program opens one as grpc:///name. Submit the job from a folder
# that all nodes can see, with lancefeed and torchrun on the PATH.
set -euo pipefail
root=${1:?give the folder of the tables, and then the program}
shift

# Only this job's processes know the token. No command line shows it.
unset LANCEFEED_TOKEN_FILE
LANCEFEED_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
LANCEFEED_WORKERS=$(mktemp -d "$PWD/.lancefeed-$SLURM_JOB_ID-XXXX")
export LANCEFEED_TOKEN LANCEFEED_WORKERS LANCEFEED_JOB=slurm-$SLURM_JOB_ID

finish() {
    # shellcheck disable=SC2046
    kill $(jobs -p) 2>/dev/null || true
    wait
    rm -rf "$LANCEFEED_WORKERS"
}
trap finish EXIT

on_each_node=(srun --overlap --cpu-bind=none --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1)

# A worker sizes itself by its step's memory, so it is given only a quarter of the job's.
# If one worker dies, the others take over its rows.
"${on_each_node[@]}" --job-name=lancefeed --kill-on-bad-exit=0 --wait=0 \
    ${SLURM_MEM_PER_NODE:+--mem=$((SLURM_MEM_PER_NODE / 4))} \
    lancefeed serve "$root" --host "${LANCEFEED_HOST:-0.0.0.0}" --port 0 \
    --announce "$LANCEFEED_WORKERS" &

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
"${on_each_node[@]}" --job-name=torchrun --kill-on-bad-exit=1 \
    torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${RANKS_PER_NODE:-gpu}" \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" \
    --rdzv-endpoint "$first_node:$((20000 + SLURM_JOB_ID % 10000))" "$@" &
trainers=$!

wait -n
if kill -0 "$trainers" 2>/dev/null; then
    echo "lancefeed's workers have ended before the trainers" >&2
    exit 1
fi
wait "$trainers"
