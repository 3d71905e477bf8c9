#!/usr/bin/env bash
# Usage: with-cluster.sh [--unusual | --chart DIR] NAME BIN_DIR COMMAND...
# Runs COMMAND against a new cluster with Belay installed, and takes the cluster down whatever happens.
# An unusual cluster has only IPv6, a DNS domain of its own, a new CA every minute, no break-glass, a
# provider cache, and a short timeout for idle runners. With --chart, that chart is installed instead.
set -euo pipefail

# Tests kill and cut off node-3, so the controller stays away from it.
shape=(--nodes 3) values=(--set 'nodeSelector.kubernetes\.io/hostname=node-1')
if [[ $1 == --unusual ]]; then
  shape+=(--family ipv6 --domain belay.test)
  values+=(--set caCertValidityDuration=60s --set certRotationCheckFrequency=5s --set allowBreakTheGlass=false)
  values+=(--set runner.providerCache.claimName=providers --set runner.warmIdleTimeout=90s)
  shift
elif [[ $1 == --chart ]]; then
  values+=(--chart "$2")
  shift 2
fi
name=$1 bin_dir=$2
shift 2
cluster() { "$(dirname "$0")/cluster" --name "$name" "$@"; }

# Before the trap: a failed `up` cleans up after itself, and a cluster that was already up is not ours to remove.
cluster up "${shape[@]}"
trap 'trap "" HUP INT TERM; cluster down' EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

cluster install --bin-dir "$bin_dir" "${values[@]}"
cluster exec -- "$@" || {
  status=$?
  cluster logs
  exit "$status"
}
