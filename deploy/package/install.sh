#!/bin/sh
# Installs or upgrades onecron in /usr/local, from the unpacked tarball. It never starts or stops a node.
set -eu
if [ "$(id -u)" -ne 0 ]; then
    echo "error: only root can install onecron" >&2
    echo "hint: run \`sudo $0\`" >&2
    exit 1
fi
cd "$(dirname "$0")"
umask 022

# Find out now if the program needs another processor or a newer C library, before it replaces one that works.
bin/onecron --version >/dev/null

install -D -m 755 bin/onecron /usr/local/bin/onecron
find lib share -type f | while read -r file; do
    install -D -m 644 "$file" "/usr/local/$file"
done
if [ -d /etc/needrestart/conf.d ]; then
    install -m 644 hooks/needrestart.conf /etc/needrestart/conf.d/onecron.conf
fi

if [ ! -d /usr/share/zoneinfo ]; then
    echo "warning: this machine has no time zone data, so jobs cannot use time zones"
    echo "hint: install the package tzdata"
fi
hooks/postinst configure
