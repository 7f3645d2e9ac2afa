//! The `onecron` program: one file per command, under `commands`.
//!
//! Data goes to standard output and messages to standard error. Text that users wrote never
//! reaches a terminal as a control sequence.

mod commands;
mod connect;
mod dev_cluster;
mod failure;
mod init;
mod installed;
mod logging;
#[cfg(target_arch = "x86_64")]
mod memory;
mod print;
mod signals;
mod terminal;
mod whole_file;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use commands::*;
use connect::Target;
use failure::CliResult;

/// Cron for a cluster: every firing runs on exactly one node.
#[derive(Parser)]
#[command(name = "onecron", version, max_term_width = 100)]
#[command(after_help = "\
Try it:
  onecron dev                    three nodes on this machine, with example jobs
  onecron check jobs.cron        what a cron file means, and what is wrong with it
  onecron status                 what is broken, and what to type next
  onecron why backup 02:30       why a job did or did not run
  onecron lock deploy -- make    run a command under a cluster lock

Exit codes: 0 done, 1 refused or failed, 2 wrong usage, 69 no majority, 75 lock not granted.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// Run three nodes on this machine, with no set-up
    Dev(dev::Args),
    /// Run a node
    Serve(Box<serve::Args>),
    /// Make this machine a node, after the package has been installed
    Setup(setup::Args),
    /// Print a new cluster secret
    #[command(after_help = "Example:\n  (umask 077; onecron secret > secret)")]
    Secret,
    /// Check a cron file offline, and say in words when each job runs
    Check(check::Args),
    /// Print the next firings of an expression
    Next(next::Args),
    /// Show which jobs need attention, and whether the cluster is healthy
    Status,
    /// List, drain, resume or remove nodes
    Nodes(nodes::Args),
    /// List the locks and who holds them, or free one
    Locks(locks::Args),
    /// List the jobs, each with its state, its next firing and its last outcome
    Jobs(jobs::Args),
    /// Show a job's options, its chain, its next firings and its last runs
    Show(show::Args),
    /// List past and present runs, newest first
    Runs(runs::Args),
    /// Print a run's output
    Logs(logs::Args),
    /// Explain why a job did or did not run at some time
    Why(why::Args),
    /// Check that no firing ran twice, and that none is missing from the history
    Audit(audit::Args),
    /// Send a cron file to the cluster, or remove one from it
    Apply(apply::Args),
    /// List the revisions of the cron files
    History(history::Args),
    /// Show how two revisions of a cron file differ
    Diff(diff::Args),
    /// Go back to an earlier revision of a cron file
    Rollback(rollback::Args),
    /// Print the cron files that the cluster runs
    Export(export::Args),
    /// Start a job, now or later
    Run(run::Args),
    /// Run one firing again, and then the jobs that follow it
    Rerun(rerun::Args),
    /// Stop a job's runs, and drop those that are waiting
    Kill(kill::Args),
    /// Skip the firings of a job, a file or all jobs, now or later
    Pause(pause::PauseArgs),
    /// End a pause. The firings that it skipped are not made up for
    Resume(pause::ResumeArgs),
    /// Make up for the firings that did not run in some period
    Backfill(backfill::Args),
    /// Change the cluster's time zone, which jobs use unless they name their own
    Timezone(timezone::Args),
    /// End a dry run for good, so that later firings are executed
    GoLive,
    /// Run a command under a cluster lock
    Lock(lock::Args),
    /// Check that a fencing token still holds its lock. Exits with 0 only if it does
    Fence(fence::Args),
    /// Create, list or remove teams
    #[command(subcommand)]
    Team(team::Action),
    /// Create, list, rotate or revoke API tokens
    #[command(subcommand)]
    Token(token::Action),
    /// Print the certificate that curl and other clients need in order to trust the nodes
    Ca,
    /// Write the cluster's state to a file
    Backup(backup::BackupArgs),
    /// Make a new cluster's first data directory from a backup
    Restore(backup::RestoreArgs),
    /// Open the dashboard in a browser
    Ui(ui::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Print the man page
    Man(completions::ManArgs),
    #[command(hide = true)]
    Warden,
}

fn main() -> ExitCode {
    // A Compose or environment file says "not set" with an empty value.
    for (name, value) in std::env::vars_os() {
        if value.is_empty() && name.as_encoded_bytes().starts_with(b"ONECRON_") {
            // SAFETY: no thread has been started yet.
            unsafe { std::env::remove_var(name) };
        }
    }
    let Cli { command, target } = Cli::parse();
    failure::exit_code(dispatch(command, &target))
}

fn dispatch(command: Command, target: &Target) -> CliResult {
    match command {
        Command::Warden => Ok(onecron_node::warden::main()?),
        Command::Serve(args) => serve::run(*args, target),
        Command::Setup(args) => setup::run(args, target),
        Command::Secret => secret::run(),
        Command::Check(args) => check::run(&args, target.json),
        Command::Next(args) => next::run(&args, target.json),
        Command::Dev(args) => block_on(dev::run(args)),
        Command::Status => block_on(status::run(target)),
        Command::Nodes(args) => block_on(nodes::run(args, target)),
        Command::Locks(args) => block_on(locks::run(args, target)),
        Command::Jobs(args) => block_on(jobs::run(args, target)),
        Command::Lock(args) => lock::run(args, target),
        Command::Fence(args) => block_on(fence::run(args, target)),
        Command::Token(action) => block_on(token::run(action, target)),
        Command::Team(action) => block_on(team::run(action, target)),
        Command::Ca => block_on(ca::run(target)),
        Command::Backup(args) => block_on(backup::backup(args, target)),
        Command::Restore(args) => backup::restore(args),
        Command::Ui(args) => block_on(ui::run(args, target)),
        Command::Completions(args) => completions::run(&args, Cli::command()),
        Command::Man(args) => completions::man(&args, Cli::command()),
        Command::Runs(args) => block_on(runs::run(args, target)),
        Command::Logs(args) => block_on(logs::run(args, target)),
        Command::Why(args) => block_on(why::run(args, target)),
        Command::Audit(args) => block_on(audit::run(args, target)),
        Command::Apply(args) => block_on(apply::run(args, target)),
        Command::History(args) => block_on(history::run(args, target)),
        Command::Diff(args) => block_on(diff::run(args, target)),
        Command::Rollback(args) => block_on(rollback::run(args, target)),
        Command::Export(args) => block_on(export::run(args, target)),
        Command::Run(args) => block_on(run::run(args, target)),
        Command::Timezone(args) => block_on(timezone::run(args, target)),
        Command::GoLive => block_on(go_live::run(target)),
        Command::Rerun(args) => block_on(rerun::run(args, target)),
        Command::Show(args) => block_on(show::run(args, target)),
        Command::Kill(args) => block_on(kill::run(args, target)),
        Command::Pause(args) => block_on(pause::pause(args, target)),
        Command::Resume(args) => block_on(pause::resume(args, target)),
        Command::Backfill(args) => block_on(backfill::run(args, target)),
    }
}

fn block_on(command: impl Future<Output = CliResult>) -> CliResult {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(command);
    // A name lookup that hangs must not keep the program from ending.
    runtime.shutdown_background();
    outcome
}
