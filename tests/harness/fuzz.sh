#!/usr/bin/env bash
# Builds the fuzzer in DIR, and runs each TARGET for SECONDS on one core. No target means all.
#
#   fuzz.sh DIR SECONDS [TARGET...]
set -euo pipefail
cd "$(dirname "$0")/../.."

dir=$1 seconds=$2
shift 2
seeds=runner/fuzz/seeds
(($# > 0)) || set -- "$seeds"/*
set -- "${@##*/}"
for target; do
  [[ -d $seeds/$target ]] || { echo "There is no target $target. Choose from: $(cd "$seeds" && echo *)" >&2; exit 2; }
done

# These replace the flag for static linking too, which libFuzzer needs: it wraps the C library's comparisons.
flags=(-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
RUSTFLAGS=${flags[*]} cargo build --locked --package belay-runner --features fuzz --bin belay-fuzz --profile fuzz \
  --target-dir "$dir"
fuzzer=$dir/$(rustc --print host-tuple)/fuzz/belay-fuzz

# Archives are unpacked here, in memory if possible.
TMPDIR=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
# The stack of the threads on which the runner parses.
ulimit -s 2048

failed=0
for target; do
  mkdir -p "$dir"/{corpus,findings}/"$target"
  log=$dir/$target.log
  options=(-timeout=5)
  # A template may rightly take millions of steps. Such inputs are mutated less often.
  [[ $target != templates ]] || options=(-timeout=30 -entropic_scale_per_exec_time=1)
  if FUZZ_TARGET=$target "$fuzzer" -max_total_time="$seconds" "${options[@]}" -rss_limit_mb=2048 -max_len=16384 \
    -artifact_prefix="$dir/findings/$target/" \
    "$dir/corpus/$target" "$seeds/$target" >"$log" 2>&1; then
    awk -v target="$target" '$2 == "INITED" { first = $4 } $2 == "DONE" {
      printf "%-10s %9d inputs, coverage from %d to %d edges\n", target, substr($1, 2), first, $4 }' "$log"
  else
    failed=1
    grep -v '^#[0-9]\|^INFO\|NEW_FUNC' "$log" | cut -c -300 | sed -n 1,40p
    echo "$target has a finding. To repeat it: FUZZ_TARGET=$target $fuzzer FILE, with a file of $dir/findings/$target"
  fi
done
exit $failed
