//! Finding the cluster.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use nix::unistd::{Uid, User};
use onecron_client::{
    Client, Error, Secret,
    api::{Control, Done, Query, Seen},
};
use onecron_core::{Problem, request::Effect};
use serde::de::DeserializeOwned;

use crate::{
    dev_cluster,
    failure::{Failure, Outcome},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Target {
    /// Any of the nodes. Without this and a secret, a running `onecron dev` is found
    #[arg(long, global = true, env = "ONECRON_ADDR", value_name = "HOST:PORT,…", value_delimiter = ',', value_parser = explained(address))]
    addr: Vec<String>,
    /// The file with the cluster secret
    #[arg(long, global = true, env = "ONECRON_SECRET_FILE", value_name = "FILE")]
    pub secret_file: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true, env = "ONECRON_JSON", value_parser = BoolishValueParser::new())]
    pub json: bool,
}

/// Makes a parser's hint part of what clap prints.
pub fn explained<T>(parse: fn(&str) -> Result<T, Problem>) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| {
        parse(text).map_err(|problem| crate::print::safe(problem.message) + "\nhint: " + &problem.hint)
    }
}

/// `host:port`, or a host alone for the usual port.
pub fn address(text: &str) -> Result<String, Problem> {
    let text = text.trim().trim_start_matches("https://").trim_end_matches('/');
    let (host, port) = text.rsplit_once(':').filter(|_| !text.ends_with(']')).unwrap_or((text, "7700"));
    let bracketed = host.starts_with('[') && host.ends_with(']');
    let is_host =
        bracketed || (!host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c)));
    match port.parse::<u16>() {
        Ok(port) if is_host => Ok(format!("{host}:{port}")),
        _ => Err(Problem::new(
            format!("`{text}` is not an address"),
            "write host:port, as in 10.0.0.1:7700 or [::1]:7700",
        )),
    }
}

impl Target {
    pub fn client(&self) -> Outcome<Client> {
        let (addresses, secret_file) = match (&self.addr[..], &self.secret_file) {
            ([_, ..], Some(secret_file)) => (self.addr.clone(), secret_file.clone()),
            ([_, ..], None) => {
                let hint = "pass --secret-file, or set ONECRON_SECRET_FILE";
                return Err(
                    Problem::new("refused: a cluster answers only those who have its secret", hint).into()
                );
            }
            ([], Some(_)) => {
                return Err(Failure::usage("no node's address is given", "pass --addr, or set ONECRON_ADDR"));
            }
            ([], None) => dev_cluster::find().ok_or_else(|| {
                let hint = "pass --addr and --secret-file, or start `onecron dev` in another terminal";
                Error::Unavailable(Problem::new("no cluster is given, and no `onecron dev` is running", hint))
            })?,
        };
        Ok(Client::new(addresses, &Secret::read(&secret_file)?)?.labelled(&operator()))
    }

    pub async fn query<T: DeserializeOwned>(&self, query: Query) -> Outcome<Seen<T>> {
        Ok(self.client()?.query(query).await?)
    }

    /// Returns the name of the job that was meant, if any, and how many things were touched.
    pub async fn control(&self, control: Control) -> Outcome<(String, usize)> {
        let Done { job, effect } = self.client()?.control(control).await?;
        let count = if let Effect::Count(count) = effect { count as usize } else { 0 };
        if self.json {
            crate::print::json(&serde_json::json!({ "job": job, "count": count }))?;
        }
        Ok((job.map(|job| job.to_string()).unwrap_or_default(), count))
    }
}

/// Who is at the keyboard, as far as this machine knows.
fn operator() -> String {
    let own =
        || User::from_uid(Uid::current()).ok().flatten().map_or(Uid::current().to_string(), |user| user.name);
    format!("{}@{}", std::env::var("SUDO_USER").unwrap_or_else(|_| own()), onecron_node::hostname())
}
