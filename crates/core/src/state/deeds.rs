//! What operators have done, as it is recorded.

use std::{fmt, sync::Arc, time::Duration};

use onecron_protocol::team_in;
use serde::{Deserialize, Serialize};

use crate::{JobName, NodeName, Time, model::TeamName, span};

/// Something that an operator, or a node's cron file, changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeRecord {
    pub at: Time,
    pub by: String,
    pub job: Option<JobName>,
    /// Only a change from format 1 has these, in place of a deed.
    pub(super) words: String,
    #[serde(default)]
    pub(super) deed: Option<Deed>,
}

impl super::State {
    /// Whether an operator has begun or ended a pause after some time, of a team's jobs or of any.
    pub fn has_pause_changed(&self, after: Time, team: Option<&str>) -> bool {
        let mut later = self
            .changes
            .iter()
            .rev()
            .take_while(|change| change.at > after);
        later.any(|change| {
            let is_of_pause = matches!(
                change.deed,
                Some(
                    Deed::Paused { .. }
                        | Deed::Resumed { .. }
                        | Deed::Froze { .. }
                        | Deed::Thawed { .. }
                )
            );
            is_of_pause && team.is_none_or(|team| change.concerns(team))
        })
    }
}

impl ChangeRecord {
    pub(super) fn new(at: Time, by: &str, job: Option<JobName>, deed: Deed) -> Self {
        Self {
            at,
            by: by.into(),
            job,
            words: String::new(),
            deed: Some(deed),
        }
    }

    /// Whether it changed something of the team's.
    pub(super) fn concerns(&self, team: &str) -> bool {
        let name = match &self.deed {
            Some(Deed::AppliedFile(name) | Deed::RemovedFile(name)) => Some(name.as_str()),
            Some(
                Deed::Froze {
                    owner: Some(name), ..
                }
                | Deed::Thawed {
                    owner: Some(name), ..
                },
            ) => Some(name.as_str()),
            _ => self.job.as_deref(),
        };
        name.and_then(team_in) == Some(team)
    }

    pub fn what(&self) -> String {
        self.deed
            .as_ref()
            .map_or_else(|| self.words.clone(), Deed::to_string)
    }
}

/// What an action did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deed {
    AppliedFile(String),
    AppliedFiles(usize),
    StartedRun,
    Backfilled {
        firings: u32,
        force: bool,
    },
    Killed,
    Paused {
        all: bool,
        period: Option<Duration>,
    },
    Resumed {
        all: bool,
    },
    Released {
        force: bool,
    },
    ResetFence,
    ReleasedNamed {
        name: Arc<str>,
        force: bool,
    },
    ResetNamed(Arc<str>),
    Drained(NodeName),
    ResumedNode(NodeName),
    RemovedNode(NodeName),
    CreatedToken(String),
    RevokedToken(String),
    Restored(Time),
    RemovedFile(String),
    SetTimezone {
        from: Arc<str>,
        to: Arc<str>,
    },
    WentLive,
    Froze {
        /// What the jobs belong to, unless it is one job.
        owner: Option<String>,
        from: Time,
        until: Time,
        why: Option<Arc<str>>,
    },
    Thawed {
        owner: Option<String>,
        planned: bool,
    },
    Reran(Time),
    RotatedToken(String),
    SetTeam(TeamName),
    RemovedTeam(TeamName),
}

impl fmt::Display for Deed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by_force = |force: &bool| if *force { " by force" } else { "" };
        let all_jobs = |all: &bool| if *all { " all jobs" } else { "" };
        let jobs_of = |owner: &Option<String>| {
            owner
                .as_ref()
                .map(|owner| format!(" the jobs of {owner}"))
                .unwrap_or_default()
        };

        match self {
            Self::AppliedFile(name) => write!(f, "applied {name}"),
            Self::RemovedFile(name) => write!(f, "removed {name}"),
            Self::AppliedFiles(count) => write!(f, "applied {count} files"),
            Self::SetTimezone { from, to } => {
                write!(f, "changed the cluster's time zone from {from} to {to}")
            }
            Self::WentLive => f.write_str("ended the dry run"),
            Self::StartedRun => f.write_str("started a run"),
            Self::Backfilled { firings: 1, force } => {
                write!(f, "backfilled 1 firing{}", by_force(force))
            }
            Self::Backfilled { firings, force } => {
                write!(f, "backfilled {firings} firings{}", by_force(force))
            }
            Self::Reran(at) => write!(f, "reran the firing of {at}"),
            Self::RotatedToken(name) => write!(f, "rotated the token {name}"),
            Self::SetTeam(name) => write!(f, "set up the team {name}"),
            Self::RemovedTeam(name) => write!(f, "removed the team {name}"),
            Self::Killed => f.write_str("killed its runs"),
            Self::Paused { all, period: None } => write!(f, "paused{}", all_jobs(all)),
            Self::Paused {
                all,
                period: Some(period),
            } => {
                write!(f, "paused{} for {}", all_jobs(all), span(*period))
            }
            Self::Resumed { all } => write!(f, "resumed{}", all_jobs(all)),
            Self::Released { force } => write!(f, "released the lock{}", by_force(force)),
            Self::Froze {
                owner,
                from,
                until,
                why,
            } => {
                write!(f, "paused{} from {from}", jobs_of(owner))?;
                if *until != Time::MAX {
                    write!(f, " until {until}")?;
                }
                why.iter().try_for_each(|why| write!(f, ": {why}"))
            }
            Self::Thawed {
                owner,
                planned: false,
            } => write!(f, "resumed{}", jobs_of(owner)),
            Self::Thawed {
                owner,
                planned: true,
            } => write!(f, "cancelled what was planned to pause{}", jobs_of(owner)),
            Self::ResetFence => f.write_str("reset the fence"),
            Self::ReleasedNamed { name, force } => {
                write!(f, "released the lock {name}{}", by_force(force))
            }
            Self::ResetNamed(name) => write!(f, "reset the lock {name}"),
            Self::Drained(node) => write!(f, "drained node {node}"),
            Self::ResumedNode(node) => write!(f, "resumed node {node}"),
            Self::RemovedNode(node) => write!(f, "removed node {node}"),
            Self::CreatedToken(name) => write!(f, "created the token {name}"),
            Self::RevokedToken(name) => write!(f, "revoked the token {name}"),
            Self::Restored(backed_up) => write!(f, "restored the backup of {backed_up}"),
        }
    }
}
