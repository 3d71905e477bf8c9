#!/usr/bin/env bash
# Usage: build-release.sh COMMIT DIR
# Builds an earlier release from this checkout's history, unless DIR has it already. DIR/bin then holds its debug
# binaries, and DIR/source its files.
set -euo pipefail

commit=$1
mkdir -p "$2"
dir=$(realpath "$2")
[[ ! -d $dir/bin ]] || exit 0

cd "$(dirname "$0")/../.."
if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
  echo "this clone lacks the commit $commit: fetch the history with \`git fetch --unshallow\`" >&2
  exit 1
fi
rm -rf "$dir/source"
mkdir "$dir/source"
git archive "$commit" | tar --extract --touch --directory "$dir/source"

# Cargo would merge this checkout's .cargo/config.toml into the release's, so it starts outside both.
target=$(rustc --print host-tuple)
cd /
CARGO_INCREMENTAL=0 CARGO_TARGET_DIR=$dir/target cargo --config "$dir/source/.cargo/config.toml" \
  build --manifest-path "$dir/source/Cargo.toml" --workspace --locked --bins

# The directory is renamed into place, because its existence marks a finished build.
install -D --target-directory "$dir/bin.new" "$dir/target/$target"/debug/{belay,belay-controller,belay-runner}
mv "$dir/bin.new" "$dir/bin"
rm -r "$dir/target"
