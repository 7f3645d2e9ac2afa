#!/bin/sh
# Runs before the files are removed or replaced. An upgrade leaves the node running.
set -eu
if [ "$1" != remove ]; then
    exit 0
fi

if [ -d /run/systemd/system ]; then
    if systemctl is-active --quiet onecron; then
        echo "Stopping the node. It waits for its runs to finish, by default for up to an hour."
        echo "To end them now, run \`systemctl kill --kill-who=main onecron\` in another terminal."
    fi
    systemctl stop onecron
fi
if command -v systemctl >/dev/null; then
    systemctl disable --quiet onecron
fi
