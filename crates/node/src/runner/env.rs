//! The variables that a job itself brings, and those that tell it about its run.

use std::{collections::BTreeMap, ffi::OsString, fs::File, io::Read};

use onecron_client::Secret;
use onecron_core::{Problem, model::Part};
use onecron_schedule::{limits, parse_env_file};

use super::Run;

pub type Variables = BTreeMap<String, String>;

/// The node's own environment, without onecron's settings or anything that holds the secret.
pub fn inheritable(secret: &Secret) -> Vec<(OsString, OsString)> {
    let private = |name: &OsString, value: &OsString| {
        name.to_string_lossy().starts_with("ONECRON_")
            || secret.lines().any(|line| value.to_string_lossy().contains(line))
    };
    std::env::vars_os().filter(|(name, value)| !private(name, value)).collect()
}

/// The assignments above the job's line, then its `env-file`, then `ONECRON_*`. Later ones win.
pub(super) async fn variables(Run { node, claim, guard }: &Run<'_>) -> Result<Variables, Problem> {
    let mut all: Variables =
        claim.spec.env().into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    if let Some(path) = claim.spec.options().env_file.clone() {
        let place = format!("env-file {path}");
        let read = move || {
            let mut bytes = Vec::new();
            File::open(path)?.take(limits::ENV_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
        };
        let unreadable = |error| {
            Problem::new(format!("cannot read it: {error}"), "it must be on every node that may run the job")
        };
        let bytes = tokio::task::spawn_blocking(read)
            .await
            .map_err(std::io::Error::other)
            .flatten()
            .map_err(unreadable);
        all.extend(bytes.and_then(|bytes| parse_env_file(&bytes)).map_err(|problem| problem.in_file(place))?);
    }
    let mut set = |name: &str, value: String| drop(all.insert(format!("ONECRON_{name}"), value));
    set("JOB", claim.name.to_string());
    set("SCHEDULED", format!("{:#}", claim.task.scheduled));
    set("FENCE", guard.token().to_string());
    set("NODE", node.config.name.to_string());
    set("ATTEMPT", claim.task.attempt.to_string());
    match &claim.task.part {
        Part::Shard { index, of } => {
            set("SHARD", index.to_string());
            set("SHARDS", of.to_string());
        }
        Part::Item { text, .. } => set("ITEM", text.to_string()),
        Part::Whole | Part::Node(_) => {}
    }
    Ok(all)
}
