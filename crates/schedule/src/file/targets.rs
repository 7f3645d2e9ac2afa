//! Where a job's alerts and pings go: URLs, and variables of its `env-file` that hold one.

use std::fmt;

use super::{JobSpec, http::split_urls, parse_targets};
use crate::{Problem, limits};

/// The name in `${NAME}`.
fn variable_in(target: &str) -> Option<&str> {
    let name = target.strip_prefix("${")?.strip_suffix('}')?;
    (!name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
        .then_some(name)
}

/// The value of `notify` or `ping`, one target at a time. The variables come last.
pub(super) fn split(list: &str) -> Vec<String> {
    let (variables, rest): (Vec<_>, Vec<_>) = list
        .split(',')
        .partition(|piece| variable_in(piece.trim()).is_some());
    let urls = if rest.is_empty() {
        Vec::new()
    } else {
        split_urls(&rest.join(","))
    };
    urls.into_iter()
        .chain(variables.iter().map(|name| name.trim().to_owned()))
        .collect()
}

/// Returns the value with each URL in its normal form.
pub(super) fn parse(list: &str) -> Result<String, Problem> {
    let targets = split(list);
    if targets.len() > limits::TARGETS {
        return Err(Problem::new(
            "there are too many URLs",
            format!("give at most {}", limits::TARGETS),
        ));
    }
    let normal = |target: String| match variable_in(&target) {
        Some(_) => Ok(target),
        None => Ok(parse_targets(&target)?.concat()),
    };
    Ok(targets
        .into_iter()
        .map(normal)
        .collect::<Result<Vec<_>, Problem>>()?
        .join(","))
}

/// The names of the variables in a value of `notify` or `ping`.
pub(super) fn variables(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').filter_map(variable_in)
}

/// A URL that only the nodes' disks have. An alert keeps this, as text, in place of the URL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UrlInFile<'a> {
    pub variable: &'a str,
    /// Whose rights read the file. `None` leaves that to the node.
    pub user: Option<&'a str>,
    pub path: &'a str,
}

impl<'a> UrlInFile<'a> {
    const MARK: &'static str = "env-file:";

    pub fn of(target: &'a str) -> Option<Self> {
        let (variable, rest) = target.strip_prefix(Self::MARK)?.split_once(':')?;
        let (user, path) = rest.split_once(':')?;
        Some(Self {
            variable,
            user: Some(user).filter(|user| !user.is_empty()),
            path,
        })
    }
}

impl fmt::Display for UrlInFile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}:{}:{}",
            Self::MARK,
            self.variable,
            self.user.unwrap_or_default(),
            self.path
        )
    }
}

impl JobSpec {
    /// Its own, and its team's. Each is a URL, or the text of a [`UrlInFile`].
    pub fn notify_urls(&self) -> Vec<String> {
        let mut urls = self.targets(self.options().notify.as_deref());
        for url in self.team().iter().flat_map(|team| &team.notify) {
            if !urls.contains(url) {
                urls.push(url.clone());
            }
        }
        urls
    }

    pub fn ping_urls(&self) -> Vec<String> {
        self.targets(self.options().ping.as_deref())
    }

    fn targets(&self, list: Option<&str>) -> Vec<String> {
        let user = self.helper_user();
        let located =
            |target: String| match variable_in(&target).zip(self.options().env_file.as_deref()) {
                Some((variable, path)) => UrlInFile {
                    variable,
                    user,
                    path,
                }
                .to_string(),
                None => target,
            };
        list.map(split)
            .unwrap_or_default()
            .into_iter()
            .map(located)
            .collect()
    }
}
