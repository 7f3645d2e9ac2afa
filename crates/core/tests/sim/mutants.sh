#!/usr/bin/env bash
# Puts bugs into a copy of the source, and checks that the simulation finds each of them.
# All are built at once, and the variable BUG says which one is switched on.
set -euo pipefail
cd "$(dirname "$0")/../../../.."
export CARGO_TARGET_DIR=$PWD/target
copy=$PWD/target/mutants
rm -rf "$copy"
mkdir -p "$copy"
cp -a Cargo.toml Cargo.lock crates tests "$copy"
cd "$copy"

# With a version of its own, it shares the libraries that are built and replaces nothing else.
sed -i '/^version = \|^onecron-/ s/version = "[0-9.]*"/version = "98.0.0"/' Cargo.toml
sed -i 's/^name = "onecron"$/name = "onecron-mutant"/' crates/cli/Cargo.toml
cat >>crates/protocol/src/lib.rs <<'RUST'
pub fn bug(number: usize) -> bool {
    static BUG: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| std::env::var("BUG").unwrap().parse().unwrap());
    *BUG == number
}
RUST

names=()
verdicts=()
# What the bug is, what the simulation must say, and then files and their edits. In an edit, BUG is true
# while this bug is switched on.
plant() {
    local switch="onecron_protocol::bug(${#names[@]})"
    names+=("$1")
    verdicts+=("$2")
    shift 2
    while [ $# -gt 0 ]; do
        [[ $1 != protocol/* ]] || switch=${switch/onecron_protocol/crate}
        before=$(cat "crates/$1")
        sed -i -z "${2//BUG/$switch}" "crates/$1"
        if [ "$before" = "$(cat "crates/$1")" ]; then
            echo "${names[-1]}: the edit no longer fits $1" >&2
            exit 1
        fi
        shift 2
    done
}

plant "a removed fence" 'twice|together' core/src/state/claims.rs \
    's/if firing.at <= job.fence {/if firing.at <= job.fence \&\& !BUG {/; s/job.fence != firing.follows/(& \&\& !BUG)/'
plant "a new leader that does not wait out the leases" together core/src/deadlines.rs \
    's/or_insert(Deadline::At(now + lease.term))/or_insert(Deadline::At(now + lease.term \/ if BUG { 4 } else { 1 }))/'
plant "a lock freed while its cut-off run may go on" together core/src/state/leases.rs \
    's/run.stop_by <= now/(& || BUG)/'
plant "a claim without its request id" 'silent|stuck' core/src/state/leases.rs \
    's/if batch.number > lease.batch/& || BUG/'
plant "a run that is handed back and forgotten" silent core/src/state/endings.rs \
    's/return self.enqueue(run.task, self.now, Some(run.node));/if BUG { return; } &/'
plant "a session that trusts its lease for too long" together protocol/src/session.rs \
    's/self.confirmed_at.max(sent);/self.confirmed_at.max(sent + self.term * u32::from(BUG));/'
plant "a founder that grows and would found again" 'twice|together|stuck|falling token|brought back' core/src/membership/admission.rs \
    's/if is_second_voter/& \&\& !BUG/'
plant "a removed node that is let back in" readmitted core/src/membership/admission.rs \
    's/if state.expelled.contains(&card.id)/& \&\& !BUG/'
plant "a rolled-back node that is not found out" stuck core/src/membership/admission.rs \
    's/card.epoch.has_gone_back_from(&known.epoch)/& \&\& !BUG/'
plant "a run that belongs to a name and not a store" together core/src/state/members.rs \
    's/if self.state.is_in_format_1()/& || BUG/'
plant "a restore that trusts one clock" 'twice|falling token|early|stuck' core/src/membership/mod.rs \
    's/if state.is_restoring() || state.revision() == 0/if !BUG \&\& (state.is_restoring() || state.revision() == 0)/'
plant "a file that is taken under a second name" 'twice|together' core/src/state/copies.rs \
    's/while self.refuse_twins_among/while !BUG \&\& self.refuse_twins_among/'
plant "a starting node that brings back a reverted file" 'brought back' core/src/state/copies.rs \
    's/if is_starting && may_be_old/& \&\& !BUG/'
plant "one node that overwrites a hotfix" outweighed core/src/state/copies.rs \
    's/2 \* votes > holders/& || BUG/'
plant "one node that removes a file" outweighed core/src/state/copies.rs \
    's/2 \* removed > copies.len()/(& || BUG)/'
plant "unnamed jobs that become new ones in an edit" 'together|paused|silent' core/src/state/matching.rs \
    's/if by_likeness/& \&\& !BUG/'
plant "a pause of all jobs that replaces their own" paused core/src/state/pauses.rs \
    's/self.events.push(Event::Paused);/if BUG { self.copy_pause_into_jobs(\&pause); } &/'
plant "a follower that a dead node blocks for a day" stuck core/src/scheduler/rivals.rs \
    's/if spec.options().is_follower()/& \&\& !BUG/'
plant "a follower without a verdict" silent core/src/state/chains.rs \
    's/if self.state.followers.is_empty()/& || BUG/'
plant "late items that open beside a newer firing" together core/src/state/endings.rs \
    's/if is_overtaken/& \&\& !BUG/'
plant "a join that does not wait for a job further up" 'unfounded|silent|stuck|false view' core/src/scheduler/plan/rows.rs \
    's/chain.awaited(&firing).is_some()/& \&\& !BUG/'
plant "a clean-up that a late success starts again" twice core/src/state/chains.rs \
    's/if self.state.has_followed(id, at)/& \&\& !BUG/'
plant "a key that is forgotten once its run is called" twice core/src/state/bookings.rs \
    's/let Some(key) = key else/let Some(key) = key.filter(|_| !BUG) else/'
plant "a team's cap that is not counted" together core/src/state/claims.rs \
    's/for group in spec.groups()/&.filter(|group| !BUG || Some(*group) != spec.team_cap())/'
plant "an old replica whose definition comes back" outdated core/src/state/definitions.rs \
    's/let (file, live) = (self.file(program)?, self.live_definitions(program));/& if BUG { return file.definitions.iter().position(|known| live.contains(\&known.hash) \&\& (known.standby.is_some() || known.hash == file.hash())); }/'

cargo test --offline --no-run --test sim
for number in "${!names[@]}"; do
    report=$(BUG=$number SEEDS=0..20000 FAILURES=1 cargo test --offline --test sim 2>&1) || true
    if ! verdict=$(grep -m1 -oE "(^|failed: )(${verdicts[number]}): .*" <<<"$report"); then
        printf '%s was not caught:\n%s\n' "${names[number]}" "${report:0:3000}" >&2
        exit 1
    fi
    echo "${names[number]} is caught: ${verdict:0:80}"
done
