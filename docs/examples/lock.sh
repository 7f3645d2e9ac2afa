#!/bin/sh
# Takes a lock with curl. Needs ONECRON_ADDR, ONECRON_TOKEN, and `onecron ca > ca.pem`.
set -eu

# The token goes in on standard input, since other users can read a command's arguments.
api() {
    method=$1 path=$2
    shift 2
    echo "Authorization: Bearer $ONECRON_TOKEN" |
        curl -sS --fail-with-body --cacert ca.pem -H @- -X "$method" "https://${ONECRON_ADDR%%,*}/v1/$path" "$@"
}
field() { echo "$held" | sed "s/.*\"$1\":\([0-9]*\).*/\1/"; }

held=$(api POST locks/report/acquire -d '{"lease": "30s", "wait": "10s"}')
echo "working with token $(field token)"
api POST "leases/$(field lease)/renew" >/dev/null
api DELETE "leases/$(field lease)" >/dev/null
