//! Finding the cluster.

use std::{cell::OnceCell, path::PathBuf};

use clap::builder::BoolishValueParser;
use nix::unistd::{Uid, User};
use onecron_core::Problem;
use onecron_link::{Credential, Remote, Secret, parse_address};
use onecron_protocol::{
    Error,
    operation::{Changed, Operation, SearchJob, Seen},
};

use crate::{
    dev_cluster,
    failure::{CliResult, Failure},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Target {
    /// The address of any node [default: a running `onecron dev`, or else the cluster of this machine's `setup`]
    #[arg(long, global = true, env = "ONECRON_ADDR", value_name = "HOST:PORT,…", value_delimiter = ',', value_parser = explained(parse_address))]
    addr: Vec<String>,
    /// The file with the cluster's secret. If ONECRON_TOKEN holds an API token, that is used instead
    #[arg(long, global = true, env = "ONECRON_SECRET_FILE", value_name = "FILE")]
    pub secret_file: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true, env = "ONECRON_JSON", value_parser = BoolishValueParser::new())]
    pub json: bool,
    /// All of a command's calls share one connection.
    #[arg(skip)]
    client: OnceCell<Remote>,
}

/// Makes a parser's hint part of what clap prints.
pub fn explained<T>(
    parse: fn(&str) -> Result<T, Problem>,
) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| {
        parse(text)
            .map_err(|problem| crate::print::safe(problem.message) + "\nhint: " + &problem.hint)
    }
}

impl Target {
    pub fn client(&self) -> CliResult<Remote> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let client = self.new_client()?;
        Ok(self.client.get_or_init(|| client).clone())
    }

    fn new_client(&self) -> CliResult<Remote> {
        let token = std::env::var("ONECRON_TOKEN")
            .ok()
            .filter(|token| !token.is_empty());
        let (addresses, secret_file) = match (&self.addr[..], &self.secret_file) {
            ([_, ..], secret_file) => (self.addr.clone(), secret_file.clone()),
            ([], Some(_)) => {
                return Err(Failure::usage(
                    "no node's address is given",
                    "pass --addr, or set ONECRON_ADDR",
                ));
            }
            ([], None) => dev_cluster::find()
                .or_else(crate::installed::find)
                .map(|(addresses, secret_file)| (addresses, Some(secret_file)))
                .ok_or_else(|| {
                    let hint =
                        "pass --addr and --secret-file, or start `onecron dev` in another terminal";
                    Error::Unavailable(Problem::new(
                        "no cluster is given, and no `onecron dev` is running",
                        hint,
                    ))
                })?,
        };

        let credential = match (token, secret_file) {
            (Some(token), _) => Credential::Token(
                token
                    .parse()
                    .map_err(|problem: Problem| problem.in_file("ONECRON_TOKEN"))?,
            ),
            (None, Some(path)) => Credential::Secret(Secret::read(&path)?),
            (None, None) => {
                let hint = "pass --secret-file, or set ONECRON_SECRET_FILE or ONECRON_TOKEN";
                return Err(Problem::new(
                    "refused: a cluster answers only those who have its secret or a token",
                    hint,
                )
                .into());
            }
        };
        Ok(Remote::new(addresses, credential)?.labelled(&operator()))
    }

    pub async fn ask<O: Operation>(&self, request: O) -> CliResult<Seen<O::Reply>> {
        let seen =
            crate::print::progress("asking the cluster", self.client()?.ask(request)).await?;
        if let Some(warning) = &seen.warning {
            crate::print::problem("warning", &warning.message, &warning.hint);
        }
        Ok(seen)
    }

    /// All pages of a list. `page` makes the request for what comes after a cursor.
    pub async fn list<T, O: Operation<Reply = Vec<T>>>(
        &self,
        page: impl Fn(Option<String>) -> O,
    ) -> CliResult<Seen<Vec<T>>> {
        let mut all = self.ask(page(None)).await?;
        while all.next.is_some() {
            let more = self.ask(page(all.next)).await?;
            all.data.extend(more.data);
            all.next = more.next;
            all.stale = all.stale.or(more.stale);
        }
        Ok(all)
    }

    /// The name of the job that some text means, for a command that changes nothing. The user is told a
    /// name that they did not type.
    pub async fn search_job(&self, text: String) -> CliResult<String> {
        let name = self
            .ask(SearchJob { text: text.clone() })
            .await?
            .data
            .to_string();
        if name != text && !name.ends_with(&format!("/{text}")) {
            crate::print::note(format_args!("`{text}` matches the job {name}"));
        }
        Ok(name)
    }

    /// Returns the name of the job that was meant, if any, and how many things were touched.
    pub async fn change(
        &self,
        request: impl Operation<Reply = Changed>,
    ) -> CliResult<(String, usize)> {
        let Changed { job, count, .. } = self.ask(request).await?.data;
        if self.json {
            crate::print::json(&serde_json::json!({ "job": job, "count": count }))?;
        }
        Ok((
            job.map(|job| job.to_string()).unwrap_or_default(),
            count as usize,
        ))
    }
}

/// Who is at the keyboard, as far as this machine knows.
pub fn operator() -> String {
    let own = || {
        User::from_uid(Uid::current())
            .ok()
            .flatten()
            .map_or(Uid::current().to_string(), |user| user.name)
    };
    format!(
        "{}@{}",
        std::env::var("SUDO_USER").unwrap_or_else(|_| own()),
        onecron_node::hostname()
    )
}
