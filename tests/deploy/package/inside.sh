#!/usr/bin/env bash
# The life of a machine, from installing to removing. run.sh runs this in a container, with `deb` or `tarball` as $1.
set -euo pipefail
if [ "$(hostname)" != "$1" ] || [ ! -d /dist ]; then
    echo "This would install onecron, so only run.sh may start it, in a container." >&2
    exit 2
fi
# shellcheck source=tests/deploy/checks.sh
source /tests/checks.sh
trap 'echo "FAILED at line $LINENO"; journalctl --no-pager -n 30 -u onecron' ERR
export DEBIAN_FRONTEND=noninteractive
way=$1
home=/var/lib/onecron-home
cd /root

if [ "$way" = deb ]; then
    prefix=/usr
    zsh_completions=/usr/share/zsh/vendor-completions

    # Only the first step needs apt, to bring in the dependencies. dpkg is much quicker.
    install_it() { apt-get install -y /dist/onecron_*.deb; }
    reinstall_it() { dpkg --install /dist/onecron_*.deb; }
    remove_it() { dpkg --remove onecron; }
    upgrade_it() {
        # The next version also changes the settings file that it ships.
        dpkg-deb --raw-extract /dist/onecron_*.deb next
        sed -i 's/^Version: .*/&+next/' next/DEBIAN/control
        echo '# A new comment' >>next/usr/share/onecron/env
        dpkg-deb -Znone --build next next.deb
        dpkg --install next.deb
    }
else
    prefix=/usr/local
    zsh_completions=/usr/local/share/zsh/site-functions

    tar xf /dist/onecron-*.tar.gz
    unpacked=$(echo ./onecron-*)
    install_it() { "$unpacked/install.sh"; }
    remove_it() { "$unpacked/uninstall.sh"; }
    reinstall_it() { install_it; }
    upgrade_it() { install_it; }
fi

state() { systemctl show onecron --value --property "$1"; }
node_program() { readlink "/proc/$(state MainPID)/exe"; }

completed() (
    # As in an interactive shell, which finds a command's completions at the first press of Tab.
    set +eu
    trap - ERR
    # shellcheck source=/dev/null
    source /usr/share/bash-completion/bash_completion
    _completion_loader onecron
    COMP_WORDS=(onecron "$1") COMP_CWORD=1
    _onecron onecron "$1" onecron
    echo "${COMPREPLY[*]}"
)

within 60 says running systemctl is-system-running

step "Installing starts nothing"
says 'onecron setup' install_it
says inactive state ActiveState
says disabled state UnitFileState
test ! -e /etc/onecron/secret
if [ "$way" = deb ]; then
    test -s /etc/ssl/certs/ca-certificates.crt
    test -s /usr/share/zoneinfo/Europe/Berlin
    test -z "$(dpkg --verify onecron)"
fi

step "The manual pages, the completions and the other files are in their places"
says 'onecron-serve(1)' man onecron
says --grace man onecron-serve
says status completed stat
says '#compdef onecron' cat $zsh_completions/_onecron
says 'complete -c onecron' cat $prefix/share/fish/vendor_completions.d/onecron.fish
says OnecronNoLeader cat $prefix/share/onecron/prometheus/alerts.yml
says onecron_job_failing cat $prefix/share/onecron/grafana/onecron.json
says 'MIT License' cat $prefix/share/doc/onecron/LICENSE-MIT
says '======== openraft' zcat $prefix/share/doc/onecron/third-party-licenses.gz

step "One more command makes a node"
if [ "$way" = deb ]; then
    (umask 077 && onecron secret >our-secret)
    onecron setup --secret-file our-secret --name n1 --peers n1=127.0.0.1:7700 --timezone Europe/Berlin
    cmp our-secret /etc/onecron/secret
else
    onecron setup
fi
says enabled state UnitFileState
within 30 says cgroup onecron status
says '600 root' stat -c '%a %U' /etc/onecron/secret
says '600 root' stat -c '%a %U' /etc/onecron/env

step "Jobs run as the user onecron, who can read neither the secret nor the data"
cat >/etc/onecron/jobs.d/jobs.cron <<'END'
# onecron: name=tick
* * * * * *  id -un > user
# onecron: name=spy
@yearly  cat /etc/onecron/secret; ls /var/lib/onecron; true
# onecron: name=slow
@yearly  touch started; until rm go 2>/dev/null; do sleep 0.1; done; rm started; touch finished
END
within 30 grep -x onecron $home/user
spied=$(onecron run spy --wait 2>&1)
test "$(grep -c 'Permission denied' <<<"$spied")" = 2

step "An upgrade keeps the settings, and disturbs neither the node nor its runs"
echo ONECRON_GRACE=10m >>/etc/onecron/env
cp /etc/onecron/env env.before
node=$(state MainPID)
onecron run slow
within 30 test -e $home/started
says 'one machine at a time' upgrade_it
cmp env.before /etc/onecron/env
test "$(state MainPID)" = "$node"
test "$(node_program)" = "$prefix/bin/onecron (deleted)"
says 'Permission denied' onecron run spy --wait

step "A restart waits for the run, and then starts the new program"
systemctl restart --no-block onecron
within 30 says deactivating state ActiveState
touch $home/go
within 30 rm $home/finished
within 30 says running state SubState
test "$(node_program)" = $prefix/bin/onecron
within 30 says succeeded onecron runs slow

step "Removing waits for the run, stops the node, and keeps the secret and the data"
within 30 onecron run spy --wait
node=$(state MainPID)
onecron run slow
within 30 test -e $home/started
says "Kept /var/lib/onecron," remove_it &
removing=$!
within 30 says deactivating state ActiveState
touch $home/go
wait $removing
test -e $home/finished
test ! -e "/proc/$node"
test -z "$(find $prefix/{bin,lib,share} /etc/systemd -name '*onecron*')"
cmp env.before /etc/onecron/env

step "Installing again starts nothing, and the node then has its history"
says 'systemctl enable --now onecron' reinstall_it
says inactive state ActiveState
systemctl enable --quiet --now onecron
within 30 says succeeded onecron runs slow

if [ "$way" = deb ]; then
    step "A purge deletes the settings, but keeps the secret and the data, and says so"
    says 'Kept /etc/onecron/secret,' dpkg --purge onecron
    test ! -e /etc/onecron/env
    cmp our-secret /etc/onecron/secret
    test -n "$(ls /var/lib/onecron)"
fi
step Passed
