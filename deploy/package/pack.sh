#!/usr/bin/env bash
# Packs a program that is already built as a tarball and a .deb: pack.sh PROGRAM DIRECTORY
# It needs cargo and dpkg-dev. The packages need a C library at least as new as the one that built the program.
set -euo pipefail
if [ $# -ne 2 ]; then
    echo "usage: $0 PROGRAM DIRECTORY" >&2
    exit 2
fi
umask 022
mkdir -p "$2"
built=$(realpath "$1")
out=$(realpath "$2")
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

program=$work/onecron
strip -o "$program" "$built"
version=$("$program" --version | cut -d ' ' -f 2)
deploy/package/notices.sh | gzip -9 --no-name >"$work/third-party-licenses.gz"

# copy PREFIX MODE FROM TO copies a file that speaks of /usr/local, for a package that goes to PREFIX.
copy() {
    sed "s|/usr/local/|$1/|g" "$3" | install -D -m "$2" /dev/stdin "$4"
}

# fill DIRECTORY PREFIX puts into DIRECTORY all that will be installed under PREFIX.
fill() {
    local top=$1 prefix=$2
    local share=$top/share

    install -D -m 755 "$program" "$top/bin/onecron"
    copy "$prefix" 644 deploy/systemd/onecron.service "$top/lib/systemd/system/onecron.service"
    install -D -m 644 -t "$share/onecron" deploy/systemd/env
    install -D -m 644 -t "$share/onecron/prometheus" deploy/prometheus/*
    install -D -m 644 -t "$share/onecron/grafana" deploy/grafana/*
    install -D -m 644 -t "$share/doc/onecron" LICENSE-MIT LICENSE-APACHE "$work/third-party-licenses.gz"

    mkdir -p "$share/man/man1"
    "$program" man "$share/man/man1"
    gzip -9 --no-name "$share"/man/man1/*

    # Debian's zsh looks for a package's completions in another place than for those of the machine's owner.
    local zsh=site-functions
    if [ "$prefix" = /usr ]; then
        zsh=vendor-completions
    fi
    mkdir -p "$share/bash-completion/completions" "$share/zsh/$zsh" "$share/fish/vendor_completions.d"
    "$program" completions bash >"$share/bash-completion/completions/onecron"
    "$program" completions zsh >"$share/zsh/$zsh/_onecron"
    "$program" completions fish >"$share/fish/vendor_completions.d/onecron.fish"
}

# add_hooks DIRECTORY PREFIX adds the scripts that run after installing and around removing.
add_hooks() {
    local hook
    for hook in postinst prerm postrm; do
        copy "$2" 755 "deploy/package/$hook.sh" "$1/$hook"
    done
}

make_tarball() {
    local name
    name=onecron-$version-linux-$(uname -m)
    fill "$work/$name" /usr/local
    add_hooks "$work/$name/hooks" /usr/local
    install -m 755 -t "$work/$name" deploy/package/install.sh deploy/package/uninstall.sh
    install -m 644 -t "$work/$name/hooks" deploy/package/needrestart.conf

    tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner -czf "$out/$name.tar.gz" "$name"
    echo "$out/$name.tar.gz"
}

# Prints the packages that hold the libraries which the program uses, with their oldest suitable versions.
libraries() (
    # dpkg-shlibdeps insists on the control file of a source package, although it needs nothing from it.
    cd "$work"
    install -D /dev/null debian/control
    dpkg-shlibdeps -O deb/usr/bin/onecron | sed 's/^shlibs:Depends=//'
)

make_deb() {
    local top=$work/deb architecture depends
    architecture=$(dpkg --print-architecture)
    # To dpkg, 1.0.0-rc.1 would come after 1.0.0, and 1.0.0~rc.1 comes before it.
    local deb_version=${version/-/\~}

    fill "$top/usr" /usr
    install -m 644 deploy/package/copyright "$top/usr/share/doc/onecron/"
    install -D -m 644 deploy/package/needrestart.conf "$top/etc/needrestart/conf.d/onecron.conf"
    add_hooks "$top/DEBIAN" /usr
    echo /etc/needrestart/conf.d/onecron.conf >"$top/DEBIAN/conffiles"
    depends=$(libraries)
    (cd "$top" && find usr -type f | sort | xargs md5sum >DEBIAN/md5sums)

    cat >"$top/DEBIAN/control" <<END
Package: onecron
Version: $deb_version
Architecture: $architecture
Maintainer: The onecron authors
Installed-Size: $(du -sk --apparent-size "$top/usr" | cut -f 1)
Depends: $depends, ca-certificates, passwd, tzdata
Suggests: default-mta | mail-transport-agent
Section: admin
Priority: optional
Description: cron for a cluster
 Several machines hold the same cron file, and each firing runs on exactly one
 of them, even when a machine dies, is cut off or has the wrong time.
 .
 Installing starts nothing. Run "onecron setup" to make the machine a node.
END

    local file=$out/onecron_${deb_version}_$architecture.deb
    dpkg-deb --root-owner-group --build "$top" "$file" >/dev/null
    echo "$file"
}

make_tarball
make_deb
