//! `onecron nodes`

use std::time::Duration;

use onecron_core::{
    membership::{Absence, can_spare},
    view::NodeView,
};
use onecron_protocol::operation::{DrainNode, GetStatus, RemoveNode, ResumeNode};

use crate::{connect::Target, failure::CliResult, print};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  onecron nodes drain n2 --wait && ssh n2 reboot")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Give a node no new work until it is resumed, even if it restarts
    Drain {
        /// The node's name, as `onecron nodes` shows it
        name: String,
        /// Wait until the node's runs have ended, and the other nodes are a majority without it
        #[arg(long)]
        wait: bool,
    },
    /// Give a drained node work again
    Resume {
        /// The node's name
        name: String,
    },
    /// Take a node out of the cluster for good
    Remove {
        /// The node's name
        name: String,
    },
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    match args.action {
        None => {
            let seen = target.ask(GetStatus {}).await?.map(|status| status.nodes);
            let heading = [
                "NODE",
                "ROLE",
                "STATE",
                "ZONE",
                "WEIGHT",
                "RUNS GOING",
                "LOAD PER CORE",
                "TAGS",
            ];
            print::answer(&seen, target.json, |nodes| {
                print::table(heading, nodes.iter().map(row))
            })?;
        }
        Some(Action::Drain { name, wait }) => {
            target.change(DrainNode { node: name.clone() }).await?;
            print::note(format_args!("{name} takes no new work"));
            if wait {
                wait_until_spare(target, &name).await?;
            }
        }
        Some(Action::Resume { name }) => {
            target.change(ResumeNode { node: name.clone() }).await?;
            print::note(format_args!("{name} takes work again"));
        }
        Some(Action::Remove { name }) => {
            target.change(RemoveNode { node: name.clone() }).await?;
            print::note(format_args!("{name} is no longer a member"));
        }
    }
    Ok(())
}

fn row(node: &NodeView) -> [String; 8] {
    let tags = node.tags.iter().map(|(key, value)| {
        if value.is_empty() {
            key.clone()
        } else {
            format!("{key}={value}")
        }
    });

    [
        node.name.to_string(),
        node.role.clone(),
        node.state.clone(),
        print::or_dash(node.zone.as_ref()),
        node.weight.to_string(),
        format!("{} of {}", node.running, node.max_running),
        print::or_dash(node.load.map(|load| format!("{load:.2}"))),
        tags.collect::<Vec<_>>().join(","),
    ]
}

async fn wait_until_spare(target: &Target, name: &str) -> CliResult {
    let (client, mut told) = (target.client()?, String::new());
    loop {
        let seen = client.ask(GetStatus {}).await?;
        let (it, others): (Vec<_>, Vec<_>) =
            seen.data.nodes.iter().partition(|node| &*node.name == name);
        let votes = |node: &&&NodeView| node.role != "worker";
        let stays = |node: &&NodeView| node.up && !matches!(&*node.state, "stopping" | "starting");
        let is_spare = can_spare(others.iter().filter(votes).map(stays), Absence::ForAWhile);
        let running = it.first().map_or(0, |node| node.running as usize);
        let obstacle = match &seen.stale {
            Some(why) => why.message.clone(),
            None if running > 0 => format!("it has {}", print::count(running, "run")),
            None if it.iter().any(|node| votes(&node)) && !is_spare => {
                "the others are no majority without it".into()
            }
            None => {
                print::note(format_args!("{name} is idle, and may be stopped"));
                return Ok(());
            }
        };
        if obstacle != told {
            print::note(format_args!("waiting: {obstacle}"));
            told = obstacle;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
