#!/usr/bin/env bash
# Run a Ray head in the foreground. Further arguments go to `ray start`.
#   NODE_IP    this machine's address on the cluster's private network
#   RAY_PORT   the port that workers join (6379)
#   JOBS_PORT  the port that `doubledip submit` uses (8265)
# The token comes from RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token.
set -euo pipefail
: "${NODE_IP:?set it to the private address of this machine}"

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true
# Without an autoscaler, a submitted trial that fits no node is refused at once.
[[ $* == *--autoscaling-config* ]] || export DOUBLEDIP_WORKERS=${DOUBLEDIP_WORKERS-none}

# A starting head asks for cloud metadata and posts a report, even with usage statistics off.
# A proxy on a closed port stops both. Private addresses and the servers named here bypass it.
direct=127.0.0.1,localhost,$NODE_IP,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16
for url in "${MLFLOW_TRACKING_URI:-}" "${AWS_ENDPOINT_URL:-}"; do
  if [[ $url =~ ^https?://([^/@]*@)?([^/:]+) ]]; then direct+=,${BASH_REMATCH[2]}; fi
done
IFS=', ' read -ra listed <<<"${no_proxy:-${NO_PROXY:-}}"
for host in ${listed[@]+"${listed[@]}"}; do
  case $host in
    '*' | 169.254.* | *google.internal | .internal | internal) ;; # These would let the requests out.
    *) direct+=,$host ;;
  esac
done
export http_proxy=http://127.0.0.1:9 https_proxy=http://127.0.0.1:9 no_proxy=$direct
export HTTP_PROXY=$http_proxy HTTPS_PROXY=$https_proxy NO_PROXY=$no_proxy

exec ray start --block --head --disable-usage-stats \
  --node-ip-address="$NODE_IP" --port="${RAY_PORT:-6379}" \
  --dashboard-host="$NODE_IP" --dashboard-port="${JOBS_PORT:-8265}" "$@"
