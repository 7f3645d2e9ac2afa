#!/usr/bin/env bash
# Packs the program given as $1, and tries the .deb and the tarball, each in a fresh Debian container that runs systemd.
set -euo pipefail
program=$(realpath "$1")
cd "$(dirname "$0")/../../.."
work=$(mktemp -d)
containers=()
trap 'docker rm --force "${containers[@]}" >/dev/null; rm -rf "$work"' EXIT

tests/deploy/base.sh
docker build -q --network host -t onecron-test-systemd tests/deploy/package &
building=$!
# Compressing a debug build would take longer than all the rest.
DPKG_DEB_COMPRESSOR_TYPE=none deploy/package/pack.sh "$program" "$work"
wait $building

# Each machine has no network. SYS_ADMIN lets it mount its own cgroups.
tests=()
for way in deb tarball; do
    container=$(docker run --detach --network none --hostname $way --cgroupns private --cap-add SYS_ADMIN \
        --security-opt apparmor=unconfined --tmpfs /run --tmpfs /tmp \
        --volume "$work:/dist:ro" --volume "$PWD/tests/deploy:/tests:ro" onecron-test-systemd)
    containers+=("$container")
    (timeout 300 docker exec "$container" /tests/package/inside.sh $way 2>&1 | sed -u "s/^/$way: /") &
    tests+=($!)
done
for test in "${tests[@]}"; do
    wait "$test"
done
