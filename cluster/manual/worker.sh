#!/usr/bin/env bash
# Run a Ray worker in the foreground. Further arguments go to `ray start`.
#   HEAD_IP   the head's address
#   NODE_IP   this machine's address on the cluster's private network (default: Ray's choice)
#   RAY_PORT  the head's port (6379)
# The token comes from RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token.
set -euo pipefail
: "${HEAD_IP:?set it to the address of the head}"

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true

exec ray start --block --address="$HEAD_IP:${RAY_PORT:-6379}" ${NODE_IP:+"--node-ip-address=$NODE_IP"} "$@"
