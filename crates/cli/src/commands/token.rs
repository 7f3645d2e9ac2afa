//! `onecron token`

use onecron_core::{model::Scope, view::TokenView};
use onecron_protocol::operation::{CreateToken, ListTokens, RevokeToken};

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
    /// Print a new token. It is shown only this once
    Create {
        name: String,
        /// read (look), lock (locks and in-process jobs) or admin (everything); several with commas
        #[arg(long, required = true, value_delimiter = ',', value_parser = explained(str::parse::<Scope>))]
        scope: Vec<Scope>,
    },
    /// List the tokens
    List,
    /// End a token at once. Locks that it holds run out with their leases
    Revoke { name: String },
}

pub async fn run(action: Action, target: &Target) -> CliResult {
    match action {
        Action::Create { name, scope } => {
            let token = target
                .ask(CreateToken {
                    name: name.clone(),
                    scopes: scope.into_iter().collect(),
                })
                .await?
                .data;
            if target.json {
                print::json(&serde_json::json!({ "name": name, "token": token }))
            } else {
                print::lines([token])
            }
        }
        Action::List => {
            let seen = target.ask(ListTokens {}).await?;
            print::answer(&seen, target.json, |tokens| {
                print::table(
                    ["TOKEN", "SCOPES", "STATE", "CREATED", "BY"],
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

fn row(token: &TokenView) -> [String; 5] {
    let scopes = Vec::from_iter(token.scopes.iter().map(Scope::to_string)).join(",");
    let state = if token.valid {
        "valid"
    } else {
        "dead: its secret was rotated out"
    };
    [
        token.name.clone(),
        scopes,
        state.into(),
        print::time(token.created),
        token.created_by.to_string(),
    ]
}
