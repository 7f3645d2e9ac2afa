//! `onecron token`

use onecron_core::{model::Scope, view::TokenView};
use onecron_protocol::operation::{CreateToken, ListTokens, Period, RevokeToken, RotateToken};
use onecron_schedule::parse_duration;
use std::time::Duration;

use crate::{
    connect::{Target, explained},
    failure::CliResult,
    print,
};

#[derive(clap::Subcommand)]
#[command(
    after_help = "Example:\n  export ONECRON_TOKEN=$(onecron token create billing --scope lock)"
)]
pub enum Action {
    /// Create an API token and print it. It cannot be shown again
    Create {
        /// Whom it is for. Changes that are made with it are recorded under this name
        name: String,
        /// read (look), lock (locks and in-process jobs), operate (run, kill, pause), apply (cron files) or admin (everything); several with commas
        #[arg(long, required = true, value_delimiter = ',', value_parser = explained(str::parse::<Scope>))]
        scope: Vec<Scope>,
        /// Limit the API token to this team. The token then sees no other team's jobs
        #[arg(long)]
        team: Option<String>,
        /// It ends after this long [default: never]
        #[arg(long, value_name = "DURATION", value_parser = explained(parse_duration))]
        expires: Option<Duration>,
    },
    /// Replace an API token with a new one that has the same name, rights and locks
    Rotate {
        /// The API token's name, as `onecron token list` shows it
        name: String,
        /// Let the old API token work for this much longer [default: it ends at once]
        #[arg(long, value_name = "DURATION", value_parser = explained(parse_duration))]
        grace: Option<Duration>,
    },
    /// List the tokens
    List,
    /// End an API token at once. Locks that it holds are freed when their leases run out
    Revoke {
        /// The API token's name, as `onecron token list` shows it
        name: String,
    },
}

pub async fn run(action: Action, target: &Target) -> CliResult {
    match action {
        Action::Create {
            name,
            scope,
            team,
            expires,
        } => {
            let request = CreateToken {
                name: name.clone(),
                scopes: scope.into_iter().collect(),
                team,
                expires: expires.map(Period),
            };
            show(&name, &target.ask(request).await?.data, target)
        }
        Action::Rotate { name, grace } => {
            let request = RotateToken {
                name: name.clone(),
                grace: grace.map(Period),
            };
            show(&name, &target.ask(request).await?.data, target)
        }
        Action::List => {
            let seen = target.ask(ListTokens {}).await?;
            print::answer(&seen, target.json, |tokens| {
                print::table(
                    [
                        "TOKEN",
                        "TEAM",
                        "SCOPES",
                        "STATE",
                        "LAST USED",
                        "CREATED",
                        "BY",
                    ],
                    tokens.iter().map(row),
                )
            })
        }
        Action::Revoke { name } => {
            target.change(RevokeToken { name: name.clone() }).await?;
            print::note(format_args!("{name} is revoked"));
            Ok(())
        }
    }
}

fn show(name: &str, token: &str, target: &Target) -> CliResult {
    if target.json {
        print::json(&serde_json::json!({ "name": name, "token": token }))
    } else {
        print::lines([token])
    }
}

fn row(token: &TokenView) -> [String; 7] {
    let scopes = Vec::from_iter(token.scopes.iter().map(Scope::to_string)).join(",");
    let state = match token.expires {
        Some(end) if token.valid => format!("valid until {}", print::time(end)),
        None if token.valid => "valid".into(),
        Some(end) if end <= super::wall_clock() => format!("expired at {}", print::time(end)),
        _ => "dead: its secret was rotated out".into(),
    };
    [
        token.name.clone(),
        print::or_dash(token.team.as_ref()),
        scopes,
        state,
        print::or_dash(token.last_used.map(print::time)),
        print::time(token.created),
        token.created_by.to_string(),
    ]
}
