#!/bin/sh
# Runs after the files are installed or upgraded, from the .deb or from the tarball. It never starts or stops a node.
set -eu
if [ "$1" != configure ]; then
    exit 0
fi

# Jobs run as this user. Its home is not /var/lib/onecron, which holds the node's data and is for root alone.
home=/var/lib/onecron-home
if ! getent passwd onecron >/dev/null; then
    useradd --system --user-group --home-dir $home --shell /usr/sbin/nologin --comment 'onecron jobs' onecron
fi
if [ "$(getent passwd onecron | cut -d : -f 6)" = $home ] && [ ! -d $home ]; then
    install -d -m 750 -o onecron -g "$(id -g onecron)" $home
fi

for directory in /etc/onecron /etc/onecron/jobs.d; do
    if [ ! -d $directory ]; then
        install -d -m 755 $directory
    fi
done

# `onecron setup` edits this file. If dpkg owned it, an upgrade would stop to ask which version to keep.
# Only root may read it, because it can hold the password of a mail server.
if [ ! -e /etc/onecron/env ]; then
    install -m 600 /usr/local/share/onecron/env /etc/onecron/env
fi

if [ -e /etc/systemd/system/onecron.service ]; then
    echo "warning: /etc/systemd/system/onecron.service hides the unit that was just installed"
    echo "hint: delete it unless you need it, and run \`systemctl daemon-reload\`"
fi

if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    # A restart here could hold up the upgrade for an hour, while runs finish. And if all machines were
    # upgraded at the same time, it would take the cluster's majority away.
    if systemctl is-active --quiet onecron; then
        echo "The node on this machine is still running the old program."
        echo "Run \`systemctl restart onecron\` on one machine at a time."
        echo "Go on to the next machine when \`onecron status\` shows that the node is back."
        exit 0
    fi
fi

if [ -e /etc/onecron/secret ]; then
    echo "onecron is installed, and its node is not running. To start it, run \`systemctl enable --now onecron\`."
else
    echo "onecron is installed. To make this machine a node, run \`onecron setup\`; its --help has examples."
fi
