#!/usr/bin/env bash
# Builds target/debug/onecron-next: this source as a later release might be, with one more stored field,
# job option and operation. The edits are the ones that docs/contributing.md describes.
set -euo pipefail
cd "$(dirname "$0")/../.."
export CARGO_TARGET_DIR=$PWD/target
copy=$PWD/target/next-release
rm -rf "$copy"
mkdir -p "$copy"
cp -a Cargo.toml Cargo.lock crates tests docs "$copy"
cd "$copy"

edit() {
    before=$(cat "$1")
    sed -i "$2" "$1"
    if [ "$before" = "$(cat "$1")" ]; then
        echo "the edit '$2' no longer fits $1" >&2
        exit 1
    fi
}

# With a version and a name of its own, it shares the libraries that are built and replaces nothing else.
edit Cargo.toml '/^version = \|^onecron-/ s/version = "[0-9.]*"/version = "99.0.0"/'
edit crates/cli/Cargo.toml 's/^name = "onecron"$/name = "onecron-next"/'
edit crates/cli/tests/transcripts.rs 's/CARGO_BIN_EXE_onecron/&-next/'
format=$(sed -n 's/^pub const FORMAT: u8 = \(.*\);/\1/p' crates/protocol/src/lib.rs)
next=$((format + 1))
edit crates/protocol/src/lib.rs "s/FORMAT: u8 = $format/FORMAT: u8 = $next/"

# A stored field, which counts a job's grants.
edit crates/core/src/model/job.rs '/^pub struct Job {/,/^}/ s/^}/#[serde(default)] pub grants: u64 }/'
edit crates/core/src/model/job.rs 's/^ *troubled: false,/& grants: 0,/'
edit crates/core/src/state/claims.rs \
    "s/^ *let token = self.next_token();/& if self.state.format() >= $next { self.edit(task.job, |job| job.grants += 1); }/"

# An option.
options=crates/schedule/src/file/options.rs
edit $options '/^pub struct Options {/,/^}/ s/^}/#[serde(default)] pub note: Option<String> }/'
edit $options "s/^ *(\"ping\", 1),/& (\"note\", $next),/"
edit $options 's/^ *"each" => /"note" => self.note = given.map(str::to_owned), &/'

# An operation, which shows both.
edit crates/protocol/src/operation/reads.rs \
    's|^routes! {|& "GET /v1/jobs/{job}/note" GetNote { job: String } -> (Option<String>, u64), needs READ;|'
edit crates/node/src/api/operations/reads.rs 's/^ *table.route(get_audit);/& table.route(get_note);/'
cat >>crates/node/src/api/operations/reads.rs <<'RUST'
async fn get_note(asked: Asked, request: GetNote) -> Handled<(Option<String>, u64)> {
    look(&asked, |view| {
        let (job, spec) = view.state().live(asked.find_job(view.state(), &request.job)?).unwrap();
        Ok((spec.options().note.clone(), job.grants))
    })
    .await
}
RUST

# Built for a test, the libraries have the same features as in `cargo test`.
cargo test --offline --no-run --test transcripts
