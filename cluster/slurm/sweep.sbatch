#!/usr/bin/env bash
# Run one sweep on a Ray cluster that lives as long as the job. Arguments go to `doubledip run`.
#   RECIPES  the checkout's cluster/ folder (default: cluster/ where sbatch was called)
#   RAY_TMPDIR  a local folder with a short path, for Ray's sockets and logs (default: /tmp)
#SBATCH --job-name=doubledip
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:TERM@120
set -euo pipefail
recipes=${RECIPES:-$SLURM_SUBMIT_DIR/cluster}

# A token for this job alone. srun hands it on in the environment, which other users cannot read.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true

# On SIGTERM, Ray would otherwise hold the nodes for 30 seconds, until Slurm kills it.
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0

# This script runs on the job's first node, which becomes the head.
# Another node looks up its address, since a machine may know its own name as 127.0.1.1.
look_up=(getent ahostsv4 "$SLURMD_NODENAME")
if ((SLURM_JOB_NUM_NODES > 1)); then
  look_up=(srun --nodes=1 --ntasks=1 --exclude="$SLURMD_NODENAME" "${look_up[@]}")
fi
HEAD_IP=$("${look_up[@]}" | awk 'NR == 1 { print $1 }')
export HEAD_IP
address=$HEAD_IP:${RAY_PORT:-6379}

steps=()
trap 'kill "${steps[@]}" 2>/dev/null || true; wait' EXIT

wait_for_nodes() {
  local deadline=$((SECONDS + 600)) step
  until timeout 60 python -c 'import ray, sys
ray.init(sys.argv[1], logging_level="ERROR")
sys.exit(sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]))' "$address" "$1" 2>/dev/null; do
    for step in "${steps[@]}"; do
      kill -0 "$step" 2>/dev/null || { echo "Ray failed to start; its error is above" >&2; exit 1; }
    done
    ((SECONDS < deadline)) || { echo "fewer than $1 nodes joined $address in 10 minutes" >&2; exit 1; }
    sleep 2
  done
}

on_nodes=(srun --export=ALL --whole --ntasks-per-node=1)
NODE_IP=$HEAD_IP "${on_nodes[@]}" --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" \
  "$recipes/manual/head.sh" --temp-dir="${RAY_TMPDIR:-/tmp}/ray-$SLURM_JOB_ID" &
steps+=($!)
wait_for_nodes 1

workers=$((SLURM_JOB_NUM_NODES - 1))
if ((workers > 0)); then
  "${on_nodes[@]}" --nodes="$workers" --ntasks="$workers" --exclude="$SLURMD_NODENAME" \
    "$recipes/manual/worker.sh" &
  steps+=($!)
  wait_for_nodes "$SLURM_JOB_NUM_NODES"
fi

# Every node has joined, so a trial that fits none of them need not wait for another.
DOUBLEDIP_WORKERS=none doubledip run "$@" --address "$address" &
driver=$!
# Near the time limit, let the driver stop cleanly while Ray is still up.
trap 'kill "$driver"; wait "$driver"; exit' TERM
wait "$driver"
