#!/usr/bin/env bash
# Packages the crates, installs the committed source both ways, and runs `onecron dev` away from it.
set -euo pipefail
cd "$(dirname "$0")/../.."
checkout=$PWD work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=$checkout/target TMPDIR=$work

cargo package --workspace --exclude onecron-tests
cargo install --debug --locked --root "$work/path" --path crates/cli
cargo install --debug --locked --root "$work/git" --git "file://$checkout" onecron
cd "$work"
for way in path git; do
    timeout --preserve-status -s INT 6 "$way/bin/onecron" dev >screen
    grep -m1 'runs tick' screen
done
