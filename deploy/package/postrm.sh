#!/bin/sh
# Runs after the files are removed, and again for a purge.
set -eu
case $1 in
remove)
    if [ -d /run/systemd/system ]; then
        systemctl daemon-reload
    fi
    ;;
purge)
    rm -f /etc/onecron/env /etc/onecron/addresses
    rmdir /etc/onecron/jobs.d /etc/onecron 2>/dev/null || true
    ;;
*)
    exit 0
    ;;
esac

# These may be the last copies, so not even a purge deletes them.
kept() {
    if [ -n "$(ls -A "$1" 2>/dev/null)" ]; then
        echo "Kept $1, which holds $2. Delete it yourself if you no longer need it."
    fi
}
kept /etc/onecron/secret "the cluster's secret"
kept /etc/onecron/jobs.d "the cron files"
kept /var/lib/onecron "the node's data"
kept /var/lib/onecron-home "the files of the user onecron"
