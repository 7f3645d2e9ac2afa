#!/usr/bin/env bash
# Puts one bug at a time into a copy of the source, and checks that the simulation finds it.
set -euo pipefail
cd "$(dirname "$0")/../../../.."
copy=$PWD/target/mutants
mkdir -p "$copy"
cp -r Cargo.toml Cargo.lock crates tests "$copy"
cd "$copy/crates/core"

# What the bug is, what the simulation must say, the file, and the edit.
mutant() {
    cp "$3" "$3.sound"
    sed -i "$4" "$3"
    if cmp -s "$3" "$3.sound"; then
        echo "$1: the edit no longer fits $3" >&2
        exit 1
    fi
    report=$(cargo test --test sim 2>&1) || true
    cp "$3.sound" "$3"
    if ! verdict=$(grep -m1 -E "^($2): " <<<"$report"); then
        printf '%s was not caught:\n%s\n' "$1" "$report" >&2
        exit 1
    fi
    echo "$1 is caught: ${verdict:0:100}"
}

mutant "a removed fence" twice src/state/claims.rs 's/if firing.at <= job.fence {/if false {/; s/ || job.fence != firing.follows//'
mutant "a new leader that does not wait out the leases" together src/deadlines.rs \
    's/or_insert(Deadline::At(now + lease.term))/or_insert(Deadline::At(now + lease.term \/ 4))/'
mutant "a lock freed while its cut-off run may go on" together src/state/leases.rs 's/ && run.stop_by <= now)/)/'
mutant "a claim without its request id" 'silent|stuck' src/state/leases.rs 's/if batch.number > lease.batch {/if true {/'
mutant "a run that is handed back and forgotten" silent src/state/endings.rs \
    's/return self.enqueue(run.task, self.now, Some(run.node));/return;/'
mutant "a session that trusts its lease for too long" together ../protocol/src/session.rs \
    's/self.confirmed_at.max(sent);/self.confirmed_at.max(sent + self.term);/'
