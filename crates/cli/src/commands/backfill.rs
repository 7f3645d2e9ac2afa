//! `onecron backfill`

use onecron_protocol::operation::{BackfillJob, PreviewBackfill};

use crate::{connect::Target, failure::CliResult, print};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  onecron backfill report --from 2027-01-01 --to 2027-01-03")]
pub struct Args {
    /// The job's exact name
    job: String,
    /// The start of the period. A time with no offset is in the job's time zone
    #[arg(long, value_name = "TIME")]
    from: String,
    /// The end of the period. A firing at exactly this time is included
    #[arg(long, value_name = "TIME", default_value = "now")]
    to: String,
    /// Also run the firings that have run, or may have
    #[arg(long)]
    force: bool,
    /// List the firings, and run nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(
    Args {
        job,
        from,
        to,
        force,
        dry_run,
    }: Args,
    target: &Target,
) -> CliResult {
    if dry_run {
        let seen = target
            .ask(PreviewBackfill {
                job,
                from,
                to: Some(to),
                force,
            })
            .await?;
        return print::answer(&seen, target.json, |firings| {
            print::lines(firings.iter().copied().map(print::time))
        });
    }

    match target
        .change(BackfillJob {
            job,
            from,
            to: Some(to),
            force,
        })
        .await?
    {
        (job, 0) => print::note(format_args!(
            "{job} has no firing in that period that is known not to have run; --force runs them all"
        )),
        (job, count) => print::note(format_args!(
            "queued {} of {job}, to run in order",
            print::count(count, "firing")
        )),
    }
    Ok(())
}
