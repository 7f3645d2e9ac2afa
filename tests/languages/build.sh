#!/usr/bin/env bash
# Builds the Python, Java and Rust services as their users would, into a directory outside the checkout. Each has an old
# and a new version. The Rust one takes the library from the last commit.
set -euo pipefail
cd "$(dirname "$0")/../.."
checkout=$PWD
rm -rf "$1"
mkdir -p "$1"/{old,new,crate/src/bin}
built=$(realpath "$1")

# Unoptimised, the libraries build in half the time.
export CARGO_TARGET_DIR=$checkout/target/languages CARGO_PROFILE_DEV_DEBUG=0
maturin build --quiet --locked --manifest-path crates/python/Cargo.toml --out "$built/wheel" \
    --config 'profile.dev.package."*".opt-level=0'
python3 -m venv "$built/python"
"$built/python/bin/pip" install --quiet --disable-pip-version-check --no-index "$built"/wheel/onecron-*-abi3-*.whl

for version in old new; do
    edit='s|0 10 14 \* \* ?|* * * * * ?|'
    [ $version = old ] || edit='s|0 10 14 \* \* ?|*/2 * * * * ?|; s|invoices|reports|'
    sed "$edit" docs/examples/service.py >"$built/$version/service.py"
    sed "$edit" docs/examples/Replica.java >"$built/$version/Replica.java"
    sed "$edit" crates/client/examples/service.rs >"$built/crate/src/bin/$version.rs"
    javac --release 11 -Xlint:all -Werror "$built/$version/Replica.java"
done

cd "$built/crate"
cat >Cargo.toml <<TOML
[package]
name = "service"
edition = "2024"

[dependencies]
onecron-client = { git = "file://$checkout", rev = "$(git -C "$checkout" rev-parse HEAD)" }
tokio = { version = "1", features = ["macros", "rt", "signal"] }
TOML
cp "$checkout/Cargo.lock" .
cargo build --quiet
for version in old new; do
    cp "$CARGO_TARGET_DIR/debug/$version" "$built/$version/service"
done

# The tests run with a plain PATH.
ln -s "$(command -v java)" "$built/java"
ln -s "$(command -v nginx)" "$built/nginx"
ln -s "$(dirname "$(command -v schemathesis)")/.." "$built/tools"
