#!/bin/sh
# Stops the node, and removes what install.sh put into /usr/local. The settings, the secret and the data stay.
set -eu
if [ "$(id -u)" -ne 0 ]; then
    echo "error: only root can remove onecron" >&2
    echo "hint: run \`sudo $0\`" >&2
    exit 1
fi
if [ ! -e /usr/local/lib/systemd/system/onecron.service ]; then
    echo "error: onecron is not installed from the tarball" >&2
    echo "hint: if it came from the .deb, run \`apt remove onecron\`" >&2
    exit 1
fi
cd "$(dirname "$0")"

hooks/prerm remove
find bin lib share -type f | while read -r file; do
    rm -f "/usr/local/$file"
done
rm -rf /usr/local/share/onecron /usr/local/share/doc/onecron /etc/needrestart/conf.d/onecron.conf
hooks/postrm remove
