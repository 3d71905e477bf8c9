#!/usr/bin/env bash
# Usage: with-cluster.sh NAME BIN_DIR COMMAND...
# Runs COMMAND against a new cluster with Belay installed, and takes the cluster down whatever happens.
set -euo pipefail

name=$1 bin_dir=$2
shift 2
cluster() { "$(dirname "$0")/cluster" --name "$name" "$@"; }

# Before the trap: a failed `up` cleans up after itself, and a cluster that was already up is not ours to remove.
cluster up --nodes 3
trap 'trap "" HUP INT TERM; cluster down' EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

# Tests kill and cut off node-3, so the controller stays away from it.
cluster install --bin-dir "$bin_dir" --set 'nodeSelector.kubernetes\.io/hostname=node-1'
cluster exec -- "$@" || {
  status=$?
  cluster logs
  exit "$status"
}
