//! `onecron next`

use onecron_core::{
    Problem, Time,
    view::{Edge, parse_moment},
};
use onecron_schedule::{Schedule, Zone};

use crate::{failure::CliResult, print};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  onecron next '30 2 * * *' --tz Europe/Berlin --count 3")]
pub struct Args {
    /// Five, six or seven fields, or a macro such as @daily, in quotes
    #[arg(allow_hyphen_values = true)]
    expression: String,
    /// The time zone [default: this machine's]
    #[arg(long, alias = "timezone", value_name = "ZONE")]
    tz: Option<String>,
    /// Firings strictly after this time
    #[arg(long, value_name = "TIME", default_value = "now")]
    after: String,
    /// How many firings to print
    #[arg(long, short = 'n', default_value = "5", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    count: u32,
}

pub fn run(args: &Args, json: bool) -> CliResult {
    let schedule: Schedule = args.expression.parse()?;
    let zone = args.tz.as_deref().map_or_else(Zone::local, Zone::named)?;
    let after = parse_moment(&args.after, &zone, super::wall_clock(), Edge::Start)?;
    let firings = schedule
        .firings(&zone, after.secs())
        .take(args.count as usize);
    let firings: Vec<_> = firings.map(|firing| Time::from_secs(firing.at)).collect();
    if firings.is_empty() {
        let message = format!(
            "`{}` has no firing after {}",
            args.expression,
            onecron_core::view::in_zone(after, &zone)
        );
        return Err(Problem::new(message, format!("it fires {}", schedule.in_words())).into());
    }

    if json {
        print::json(&firings)
    } else {
        print::lines(
            firings
                .iter()
                .map(|at| onecron_core::view::in_zone(*at, &zone)),
        )
    }
}
