#!/usr/bin/env bash
# Builds deploy/Dockerfile as the image `onecron-test`, with no registry: on a Debian base that is made
# here, and with a `cargo` that hands over the program given as $1 instead of compiling it again.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

tests/deploy/base.sh

mkdir "$work/build"
strip -o "$work/build/onecron" "$1"
printf '#!/bin/sh\ntest -f crates/cli/Cargo.toml && install -D /usr/local/bin/onecron /out/bin/onecron\n' >"$work/build/cargo"
chmod +x "$work/build/cargo"
printf 'FROM onecron-test-base\nCOPY cargo onecron /usr/local/bin/\n' >"$work/build/Dockerfile"
docker build -q -t onecron-test-build "$work/build"
docker build -q --network host -f deploy/Dockerfile -t onecron-test \
    --build-arg BUILD_IMAGE=onecron-test-build --build-arg BASE_IMAGE=onecron-test-base .
