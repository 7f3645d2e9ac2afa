#!/usr/bin/env bash
# Makes the image `onecron-test-base`, a minimal Debian, unless it is there already. It needs no image registry.
set -euo pipefail
if docker image inspect onecron-test-base >/dev/null 2>&1; then
    exit 0
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The program needs the C library of the machine that built it.
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
debootstrap --variant=minbase "$release" "$work/base" >/dev/null
tar -C "$work/base" --exclude='*.deb' -c . | docker import - onecron-test-base
