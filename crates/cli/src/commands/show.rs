//! `onecron show`

use onecron_core::view::{ChainStep, JobDetail, OptionView};
use onecron_protocol::operation::GetJob;

use crate::{connect::Target, failure::CliResult, print};

#[derive(clap::Args)]
pub struct Args {
    /// Any unique part of a job's name or command
    job: String,
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    let job = target.search_job(args.job).await?;
    print::answer(&target.ask(GetJob { job }).await?, target.json, show)
}

fn show(
    JobDetail {
        job,
        description,
        options,
        chain,
        next,
        runs,
        trouble,
        ..
    }: &JobDetail,
) -> CliResult {
    let next = Vec::from_iter(next.iter().copied().map(print::time)).join("  ");
    let why_paused = job
        .paused_for
        .as_ref()
        .map(|why| format!(": {why}"))
        .unwrap_or_default();
    let lines = [
        Some(format!("{} ({}:{})", job.name, job.file, job.line)),
        Some(format!("  when    {description} ({})", job.timezone)),
        (!next.is_empty()).then(|| format!("  next    {next}")),
        (job.booked > 0).then(|| format!("  booked  {}", print::count(job.booked, "run"))),
        job.paused_by
            .as_ref()
            .map(|by| format!("  paused  by {by}{why_paused}")),
        job.user.as_ref().map(|user| format!("  user    {user}")),
        Some(format!("  runs    {}", job.command)),
        Some(String::new()),
    ];
    print::lines(lines.into_iter().flatten())?;
    if let Some(trouble) = trouble {
        print::lines(super::status::trouble_lines(trouble, None))?;
        print::lines([""])?;
    }
    print::table(
        ["OPTION", "VALUE", "SET BY"],
        options.iter().map(option_row),
    )?;

    if !chain.is_empty() {
        print::lines(["", "Its chain, in the latest firing:"])?;
        print::lines(
            ChainStep::draw(chain)
                .iter()
                .map(|line| format!("  {line}")),
        )?;
    }
    if !runs.is_empty() {
        print::lines([""])?;
        super::runs::table(runs)?;
    }
    Ok(())
}

fn option_row(option: &OptionView) -> [String; 3] {
    let source = match (option.source.as_str(), option.line) {
        ("file", Some(line)) => format!("the defaults on line {line}"),
        (_, Some(line)) => format!("line {line}"),
        (source, None) => source.to_owned(),
    };
    [option.key.clone(), option.value.clone(), source]
}
