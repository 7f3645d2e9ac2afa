//! Where people open the dashboard, and the addresses of its pages. `dashboard/address.js` reads these.

use std::str::FromStr;

use onecron_protocol::{Problem, Time, Token, excerpt};
use url::{Url, form_urlencoded::byte_serialize};

use super::host;

#[derive(Debug, Clone)]
pub struct PublicUrl(Url);

impl FromStr for PublicUrl {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
                && url.fragment().is_none()
        };
        let mut url = Url::parse(text.trim()).ok().filter(is_plain).ok_or_else(|| {
            Problem::new(
                format!("`{}` is not the address of a dashboard", excerpt(text)),
                "write it as people open it, such as https://cron.example.com, with no password, ? or #",
            )
        })?;

        // The page finds its files and the API beside itself.
        if !url.path().ends_with('/') {
            url.set_path(&format!("{}/", url.path()));
        }
        Ok(Self(url))
    }
}

impl PublicUrl {
    /// That of a node which listens for the dashboard on `HOST:PORT`, or with `:PORT` everywhere.
    pub fn of_listener(address: &str) -> Option<Self> {
        let (host, port) = address.rsplit_once(':')?;
        let is_everywhere = matches!(host, "" | "0.0.0.0" | "[::]");
        let host = if is_everywhere {
            host::hostname()
        } else {
            host.to_owned()
        };
        format!("https://{host}:{port}").parse().ok()
    }

    pub(crate) fn host(&self) -> Option<String> {
        Some(self.0.host_str()?.trim_matches(['[', ']']).to_owned())
    }

    pub(crate) fn of_overview(&self) -> String {
        self.0.to_string()
    }

    pub(crate) fn of_changes(&self) -> String {
        format!("{}#/changes", self.0)
    }

    pub(crate) fn of_job(&self, job: &str) -> String {
        format!(
            "{}#/jobs/{}",
            self.0,
            String::from_iter(byte_serialize(job.as_bytes()))
        )
    }

    pub(crate) fn of_run(&self, job: &str, token: Token) -> String {
        format!("{}?run={token}", self.of_job(job))
    }

    pub(crate) fn of_firing(&self, job: &str, scheduled: Time) -> String {
        format!("{}?at={scheduled:#}", self.of_job(job))
    }
}
