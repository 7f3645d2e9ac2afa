//! `onecron backup` and `onecron restore`

use std::{fs::File, io::Read, path::PathBuf};

use axum::body::Bytes;
use onecron_core::{Problem, State};
use onecron_link::wire::FRAME_BYTES;
use onecron_node::backup;
use onecron_protocol::operation::{GetBackup, Seen};

use crate::{
    connect::{Target, operator},
    failure::CliResult,
    print, whole_file,
};

#[derive(clap::Args)]
#[command(
    after_help = "A backup holds the jobs with their variables, the locks and the history, but no output."
)]
pub struct BackupArgs {
    /// The file to write. Only you can read it, and a failed backup leaves an earlier file as it was
    file: PathBuf,
    /// Read a stopped node's directory, and not the running cluster
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(after_help = "\
Stop all nodes of the old cluster first. Restore on one machine only, then start that node and the
others, with their usual flags and empty directories.

Example:
  onecron restore onecron.backup --data /var/lib/onecron")]
pub struct RestoreArgs {
    /// A file that `onecron backup` has written
    file: PathBuf,
    /// An unused directory, for the first node of the new cluster
    #[arg(long, env = "ONECRON_DATA", value_name = "DIR")]
    data: PathBuf,
}

pub async fn backup(BackupArgs { file, data }: BackupArgs, target: &Target) -> CliResult {
    let seen: Seen<Bytes> = match data {
        Some(dir) => Seen::of(backup::encode(&backup::read_directory(&dir).await?).into()),
        None => target.ask(GetBackup {}).await?,
    };
    let state = backup::decode(&seen.data)?;
    whole_file::write(&file, &seen.data, 0o600)?;

    print::note(format_args!(
        "wrote {}: {}",
        file.display(),
        summary(&state)
    ));
    print::fresh(&seen)
}

pub fn restore(RestoreArgs { file, data }: RestoreArgs) -> CliResult {
    let mut bytes = Vec::new();
    let read = File::open(&file)
        .and_then(|file| file.take(4 * FRAME_BYTES as u64).read_to_end(&mut bytes));
    let read = read.map_err(|error| {
        Problem::new(
            format!("cannot read it: {error}"),
            "give the path of a backup",
        )
    });

    let state = read
        .and_then(|_| backup::decode(&bytes))
        .map_err(|problem| problem.in_file(file.display()))?;
    let summary = summary(&state);
    backup::restore(state, &data, &operator())?;
    print::note(format_args!("restored {summary}"));
    print::note(
        "Start a node on this directory, and the others on empty ones. API tokens must be made anew.",
    );
    Ok(())
}

fn summary(state: &State) -> String {
    let (jobs, records) = (
        print::count(state.jobs().count(), "job"),
        print::count(state.history().len(), "record"),
    );
    format!(
        "{jobs} and {records}, as of {}",
        print::time(state.last_stamp())
    )
}
