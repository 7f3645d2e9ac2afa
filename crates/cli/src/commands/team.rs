//! `onecron team`

use onecron_core::view::TeamView;
use onecron_protocol::operation::{CreateTeam, ListTeams, RemoveTeam};

use crate::{connect::Target, failure::CliResult, print};

#[derive(clap::Subcommand)]
#[command(
    after_help = "Example:\n  onecron team create billing --user billing --env-dir /etc/onecron/billing --max-running 20"
)]
pub enum Action {
    /// Create a team. It owns the files, jobs and locks whose names start with TEAM/
    Create(Settings),
    /// List the teams
    List,
    /// Remove a team that has no files left, and revoke its tokens
    Remove {
        /// The team's name
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Settings {
    /// The team's name
    name: String,
    /// A Unix user that its jobs may run as. The first is their default. Without one it has no shell jobs
    #[arg(long = "user", value_name = "USER")]
    users: Vec<String>,
    /// A directory in which its env-files may be
    #[arg(long = "env-dir", value_name = "DIR")]
    env_dirs: Vec<String>,
    /// Its jobs run only on nodes that have one of its tags [default: on all nodes]
    #[arg(long = "tag", value_name = "KEY[=VALUE]")]
    tags: Vec<String>,
    /// A URL that gets the alerts of all the team's jobs
    #[arg(long, value_name = "URL")]
    notify: Option<String>,
    /// The most jobs that it may have [default: 10000]
    #[arg(long, value_name = "N")]
    max_jobs: Option<u32>,
    /// The most runs that it may have going at once
    #[arg(long, value_name = "N")]
    max_running: Option<u32>,
    /// If the team exists, give it these settings in place of all its present ones
    #[arg(long)]
    replace: bool,
}

pub async fn run(action: Action, target: &Target) -> CliResult {
    match action {
        Action::Create(Settings {
            name,
            users,
            env_dirs,
            tags,
            notify,
            max_jobs,
            max_running,
            replace,
        }) => {
            target
                .change(CreateTeam {
                    name: name.clone(),
                    users,
                    env_dirs,
                    tags,
                    notify,
                    max_jobs,
                    max_running,
                    replace,
                })
                .await?;
            print::note(format_args!(
                "the team {name} is set up; `onecron token create NAME --team {name} --scope read,operate,apply` makes a token for it"
            ));
            Ok(())
        }
        Action::List => {
            let heading = [
                "TEAM", "JOBS", "RUNNING", "USERS", "TAGS", "ENV-DIRS", "NOTIFY",
            ];
            print::answer(&target.ask(ListTeams {}).await?, target.json, |teams| {
                print::table(heading, teams.iter().map(row))
            })
        }
        Action::Remove { name } => {
            target.change(RemoveTeam { name: name.clone() }).await?;
            print::note(format_args!(
                "the team {name} is removed, and its tokens are revoked"
            ));
            Ok(())
        }
    }
}

fn row(team: &TeamView) -> [String; 7] {
    let list = |words: &[String]| print::or_dash((!words.is_empty()).then(|| words.join(",")));
    let cap = team
        .max_running
        .map(|most| format!("/{most}"))
        .unwrap_or_default();
    [
        team.name.to_string(),
        format!("{}/{}", team.jobs, team.max_jobs),
        format!("{}{cap}", team.running),
        list(&team.users),
        list(&team.tags),
        list(&team.env_dirs),
        list(&team.notify),
    ]
}
