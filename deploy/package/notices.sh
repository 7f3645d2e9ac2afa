#!/usr/bin/env bash
# Prints the licences of the libraries that are compiled into the program. Most of them require that of a package.
set -euo pipefail
cd "$(dirname "$0")/../.."

libraries=$(cargo tree --locked --package onecron --edges normal,no-proc-macro --prefix none --format '{p} {l}' |
    sed -e '/^onecron/d' -e 's/ (\*)$//' | sort -u)

echo "onecron contains these libraries. Their source is on crates.io."
while read -r name version licence; do
    printf '\n======== %s %s: %s\n' "$name" "$version" "$licence"
    sources=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version#v}")

    # The second level has the licences of C libraries that a crate brings along, such as jemalloc.
    find "${sources[0]}" -maxdepth 2 -type f ! -name '*.rs' \
        \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'copyright*' -o -iname 'notice*' \) -printf '%P\n' |
        sort | while read -r file; do
        printf '\n---- %s\n\n' "$file"
        cat "${sources[0]}/$file"
    done
done <<<"$libraries"
