#!/usr/bin/env bash
# Usage: suite.sh NAME BIN_DIR THREADS FILTER [COMMAND...]
# Runs the cluster tests that match FILTER in two lanes at once, so that waiting overlaps with work:
#   - COMMAND, and then the tests that keep the cores busy, on the cluster NAME;
#   - the tests that wait on timers or take a cluster alone, on the unusual cluster NAME-slow.
set -euo pipefail

slow_modules='^(certificates|controller_faults|git_restart|network|node_faults|provider_cache|scale|shards|sidecars)::'
# The slow tests serialize themselves with locks. Many threads keep a test that waits for one from blocking the rest.
slow_threads=32

name=$1 bin_dir=$2 threads=$3
read -ra filter <<<"$4"
shift 4
with_cluster=$(dirname "$0")/with-cluster.sh
tests=(cargo test --quiet --workspace --locked --offline --test cluster -- --format pretty)

listed=$("${tests[@]}" --list "${filter[@]}" | sed -n 's/: test$//p')
if [[ -z $listed ]]; then
  echo "no cluster test matches: ${filter[*]}" >&2
  exit 1
fi
mapfile -t slow < <(grep -E "$slow_modules" <<<"$listed")
mapfile -t busy < <(grep -vE "$slow_modules" <<<"$listed")

slow_lane() {
  ((${#slow[@]} > 0)) || return 0
  "$with_cluster" --unusual "$name-slow" "$bin_dir" "${tests[@]}" --test-threads $slow_threads --exact "${slow[@]}"
}

busy_lane() {
  "$@" || return
  ((${#busy[@]} > 0)) || return 0
  "$with_cluster" "$name" "$bin_dir" "${tests[@]}" --test-threads "$threads" --exact "${busy[@]}"
}

slow_log=$(mktemp)
trap 'rm "$slow_log"' EXIT
# With a trap, a signal is acted on only after both lanes have ended, and so have taken their clusters down.
trap 'interrupted=1' HUP INT TERM
echo "==> ${#slow[@]} slow tests run on $name-slow. Their output comes last, and is meanwhile in $slow_log"

# Nothing flows through this pipe. Unlike `&`, it keeps both lanes in the foreground, where Ctrl-C and sudo work.
set +e
(trap : HUP INT TERM; slow_lane) >"$slow_log" 2>&1 | (trap : HUP INT TERM; busy_lane "$@")
slow_status=${PIPESTATUS[0]} busy_status=${PIPESTATUS[1]}

echo "==> The slow tests"
cat "$slow_log"
((busy_status == 0)) || echo "==> FAILED: see the output above \"The slow tests\""
((slow_status == 0)) || echo "==> FAILED: see the output of the slow tests"
((busy_status == 0 && slow_status == 0 && ${interrupted:-0} == 0))
