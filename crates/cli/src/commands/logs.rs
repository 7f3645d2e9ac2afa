//! `onecron logs`

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use onecron_core::{Problem, model::Token, view::RunView};
use onecron_link::Remote;
use onecron_protocol::{
    Error,
    operation::{FindRun, FoundRun, ReadOutput},
};

use crate::{connect::Target, failure::CliResult, print};

pub const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  onecron logs backup --follow")]
pub struct Args {
    /// Any unique part of a job's name or command
    job: String,
    /// The run with this number, from the RUN column of `onecron runs` [default: the latest]
    #[arg(long, value_name = "NUMBER")]
    run: Option<u64>,
    /// Go on until the run ends
    #[arg(long, short)]
    follow: bool,
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    let client = target.client()?;
    let job = target.search_job(args.job).await?;
    let find = async || {
        client
            .ask(FindRun {
                job: job.clone(),
                token: args.run.map(Token),
            })
            .await
    };

    let mut seen = find().await?;
    if args.follow && args.run.is_none() && seen.data.is_none() {
        print::note("waiting for the job's first run");
        while seen.data.is_none() {
            tokio::time::sleep(POLL * 4).await;
            seen = find().await?;
        }
    }

    let Some(FoundRun { run, tail }) = &seen.data else {
        print::fresh(&seen)?;
        return Err(Problem::new(
            "there is no such run on record",
            format!("see `onecron runs {job}`"),
        )
        .into());
    };

    let (token, node) = (print::or_dash(run.token), print::or_dash(run.node.as_ref()));
    print::note(format_args!(
        "{} at {}, run {token} on {node}: {}",
        run.job,
        print::time(run.scheduled),
        run.outcome
    ));
    match (copy(&client, run, args.follow).await?, tail) {
        (Ok(0) | Err(_), Some(tail)) => {
            print::note(format_args!(
                "{node} does not have the output at hand; this is its end, which the cluster keeps"
            ));
            write(tail.as_bytes())?;
        }
        (Ok(0), None) => print::note(
            "there is no output: the run has printed nothing, or its output is no longer kept",
        ),
        (result, _) => _ = result?,
    }
    print::fresh(&seen)
}

/// Copies a run's output to standard output, and returns how much it has printed. The outer error
/// is one of writing, the inner one of fetching.
pub async fn copy(client: &Remote, run: &RunView, follow: bool) -> CliResult<Result<u64, Error>> {
    let (Some(node), Some(token)) = (&run.node, run.token) else {
        return Ok(Ok(0));
    };
    let mut offset = 0;
    loop {
        let output = match client
            .ask(ReadOutput {
                job: run.job.to_string(),
                node: node.clone(),
                token,
                offset,
            })
            .await
        {
            Ok(seen) => seen.data,
            Err(error) => return Ok(Err(error)),
        };

        if output.dropped > 0 {
            write(format!("\n[… {} bytes not kept …]\n", output.dropped).as_bytes())?;
        }
        write(&output.bytes)?;
        offset += output.dropped + output.bytes.len() as u64;
        let caught_up = output.bytes.is_empty() && output.dropped == 0;
        if output.complete || (caught_up && !follow) {
            return Ok(Ok(offset));
        }
        if caught_up {
            tokio::time::sleep(POLL).await;
        }
    }
}

/// A pipe or a file gets the bytes as they are, and a terminal gets them as text.
pub fn write(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if out.is_terminal() {
        let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
        let lines = text.split('\n').map(|line| {
            line.split('\t')
                .map(print::safe)
                .collect::<Vec<_>>()
                .join("\t")
        });
        out.write_all(lines.collect::<Vec<_>>().join("\n").as_bytes())?;
    } else {
        out.write_all(bytes)?;
    }
    out.flush()
}
