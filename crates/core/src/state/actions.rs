//! An operator's actions: what each is, and where it is carried out.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use onecron_protocol::Fingerprint;
use onecron_schedule::CronFile;
use serde::{Deserialize, Serialize};

use super::{
    Apply, ChangeRecord, Deed, Event, Precondition, Wish, access::NewToken, remember,
    revisions::Author,
};
use crate::{
    JobName, NodeName, Problem, Time,
    model::{Frozen, JobId, Pause, Reason, Scope, Team, TeamName, TokenDigest},
    request::{Denial, DiskReport, Effect, FileChange, Origin, RequestKey, SignedAction},
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    SetFiles(Vec<FileChange>),
    Run(JobId),
    Backfill {
        job: JobId,
        firings: Vec<Time>,
        force: bool,
    },
    Kill(JobId),
    /// No job means all.
    Pause {
        job: Option<JobId>,
        period: Option<Duration>,
    },
    Resume {
        job: Option<JobId>,
    },
    Release {
        job: JobId,
        force: bool,
    },
    Reset(JobId),
    ReleaseNamed {
        name: Arc<str>,
        force: bool,
    },
    ResetNamed(Arc<str>),
    Drain {
        node: NodeName,
        drained: bool,
    },
    /// The node has left the Raft membership.
    Forget(NodeName),
    CreateToken {
        name: String,
        scopes: BTreeSet<Scope>,
        digest: TokenDigest,
        #[serde(default)]
        authority: Option<Fingerprint>,
        #[serde(default)]
        team: Option<TeamName>,
        #[serde(default)]
        lifetime: Option<Duration>,
    },
    RevokeToken(String),
    /// An operator replaces or removes files.
    Revise {
        changes: Vec<FileChange>,
        message: Option<Arc<str>>,
    },
    ReportDisk(DiskReport),
    /// The node no longer reads cron files.
    WithdrawCopies(NodeName),
    /// For the jobs that name no time zone.
    SetTimezone(Arc<str>),
    /// Ends a dry run.
    GoLive,
    Freeze {
        target: Frozen,
        from: Option<Time>,
        until: Time,
        why: Option<Arc<str>>,
    },
    /// Ends the freezes that are in force, or with `planned` cancels those that lie ahead.
    Thaw {
        target: Frozen,
        planned: bool,
    },
    /// Runs on demand with parameters, times or keys.
    Book {
        job: JobId,
        runs: Vec<Wish>,
    },
    /// Drops or stops the run with a key. Without one it is `Kill`, and also drops all that are booked.
    Cancel {
        job: JobId,
        key: Option<Arc<str>>,
    },
    Rerun {
        job: JobId,
        scheduled: Time,
    },
    RotateToken {
        name: String,
        digest: TokenDigest,
        authority: Fingerprint,
        grace: Duration,
    },
    SetTeam {
        team: Team,
        may_replace: bool,
    },
    RemoveTeam(TeamName),
    /// Creates or replaces a job of its own, or without a file removes it.
    SetJob {
        job: JobName,
        file: Option<Arc<CronFile>>,
        precondition: Precondition,
    },
}

impl Action {
    /// The first format that has all that it holds.
    pub(super) fn needs_format(&self) -> u8 {
        match self {
            Self::SetFiles(changes) | Self::Revise { changes, .. } => changes
                .iter()
                .map(FileChange::needs_format)
                .max()
                .unwrap_or(1),
            Self::ReportDisk(_) | Self::SetJob { .. } => {
                self.files().map(|file| file.needs_format).fold(2, u8::max)
            }
            Self::CreateToken { .. }
            | Self::WithdrawCopies(_)
            | Self::SetTimezone(_)
            | Self::GoLive
            | Self::Freeze { .. }
            | Self::Thaw { .. }
            | Self::Book { .. }
            | Self::Cancel { .. }
            | Self::Rerun { .. }
            | Self::RotateToken { .. }
            | Self::SetTeam { .. }
            | Self::RemoveTeam(_) => 2,
            Self::Run(_)
            | Self::Backfill { .. }
            | Self::Kill(_)
            | Self::Pause { .. }
            | Self::Resume { .. }
            | Self::Release { .. }
            | Self::Reset(_)
            | Self::ReleaseNamed { .. }
            | Self::ResetNamed(_)
            | Self::Drain { .. }
            | Self::Forget(_)
            | Self::RevokeToken(_) => 1,
        }
    }

    /// The contents that it carries.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Arc<CronFile>> {
        let (changes, copies): (&[_], &[_]) = match self {
            Self::SetFiles(changes) | Self::Revise { changes, .. } => (changes, &[]),
            Self::ReportDisk(report) => (&[], &report.copies),
            _ => (&[], &[]),
        };
        let of_job = match self {
            Self::SetJob { file, .. } => file.as_ref(),
            _ => None,
        };
        changes
            .iter()
            .flat_map(|change| &change.file)
            .chain(copies.iter().flat_map(|copy| &copy.file))
            .chain(of_job)
    }

    fn job(&self) -> Option<JobId> {
        match self {
            Self::Run(job) | Self::Kill(job) | Self::Reset(job) => Some(*job),
            Self::Backfill { job, .. }
            | Self::Release { job, .. }
            | Self::Book { job, .. }
            | Self::Cancel { job, .. }
            | Self::Rerun { job, .. } => Some(*job),
            Self::Pause { job, .. } | Self::Resume { job } => *job,
            Self::Freeze {
                target: Frozen::Job(job),
                ..
            }
            | Self::Thaw {
                target: Frozen::Job(job),
                ..
            } => Some(*job),
            _ => None,
        }
    }
}

/// An answer as it is remembered. The words of a denial may differ between builds.
pub(super) fn without_words(answer: &Result<Effect, Denial>) -> Result<Effect, Denial> {
    answer.clone().map_err(|_| Denial::Invalid(Vec::new()))
}

impl Apply<'_> {
    pub(super) fn operate(&mut self, operation: &SignedAction) -> Result<Effect, Denial> {
        if let Some(input) = operation.input {
            let key = RequestKey {
                id: operation.id,
                input,
            };
            match self
                .state
                .keyed_actions
                .iter()
                .find(|known| known.id == key.id)
            {
                Some(known) if *known != key => return Err(Denial::KeyReused),
                Some(_) => {}
                None => remember(&mut self.state.keyed_actions, key),
            }
        }

        match self
            .state
            .answers
            .iter()
            .find(|(id, _)| *id == operation.id)
        {
            Some((_, Ok(effect))) => return Ok(effect.clone()),
            Some((_, Err(_))) => return Err(self.deny_again(operation)),
            None => {}
        }

        let answer = self.act(operation);
        remember(
            &mut self.state.answers,
            (operation.id, without_words(&answer)),
        );
        answer
    }

    /// Finds the words for a denial by trying the operation on a copy of the state.
    fn deny_again(&self, operation: &SignedAction) -> Denial {
        let (mut state, mut events) = (self.state.clone(), Vec::new());
        let mut trial = Apply::new(&mut state, &mut events, self.now);
        let no_longer =
            || Problem::new("it was refused when it was first sent", "send it anew").into();
        trial.act(operation).err().unwrap_or_else(no_longer)
    }

    fn act(&mut self, SignedAction { by, action, .. }: &SignedAction) -> Result<Effect, Denial> {
        let (effect, deed) = self.carry_out(by, action)?;
        if let Some(deed) = deed {
            let job = action
                .job()
                .and_then(|id| self.state.job(id))
                .map(|job| job.name.clone());
            remember(
                &mut self.state.changes,
                ChangeRecord::new(self.now, by, job, deed),
            );
        }
        Ok(effect)
    }

    pub(super) fn change_files(
        &mut self,
        changes: &[FileChange],
        author: Author,
    ) -> Result<(Effect, Option<Deed>), Denial> {
        let (effect, changed) = self.set_files(changes, author)?;
        let names = BTreeSet::from_iter(changed.iter().map(String::as_str));
        self.withdraw_alerts(|file, _| names.contains(file));

        let deed = match &changed[..] {
            [] => None,
            [name]
                if !self.state.is_in_format_1()
                    && self
                        .state
                        .file(name)
                        .is_some_and(|file| file.source.is_none()) =>
            {
                Some(Deed::RemovedFile(name.clone()))
            }
            [name] => Some(Deed::AppliedFile(name.clone())),
            names => Some(Deed::AppliedFiles(names.len())),
        };
        Ok((effect, deed))
    }

    /// There is no deed if nothing was changed.
    fn carry_out(
        &mut self,
        by: &Arc<str>,
        action: &Action,
    ) -> Result<(Effect, Option<Deed>), Denial> {
        let (count, deed) = match action {
            Action::SetFiles(changes) => {
                let author = Author { by, message: None };
                if let [change] = &changes[..]
                    && let Origin::Program { token } = change.origin
                {
                    return self.register(change, token, author);
                }
                if let [
                    FileChange {
                        name, file: None, ..
                    },
                ] = &changes[..]
                {
                    self.forget_resources_of(name, author)?;
                }
                return self.change_files(changes, author);
            }
            Action::Revise { changes, message } => {
                self.state.refuse_twins(changes)?;
                return self.change_files(
                    changes,
                    Author {
                        by,
                        message: message.as_ref(),
                    },
                );
            }
            // Services make them by the thousand, which would push operators' changes out of the journal.
            Action::SetJob {
                job,
                file,
                precondition,
            } => {
                let effect = self.set_job(
                    job,
                    file.as_ref(),
                    precondition,
                    Author { by, message: None },
                )?;
                let runs_commands = file
                    .iter()
                    .flat_map(|file| file.jobs())
                    .any(|job| !job.is_in_process() && job.runs_commands());
                return Ok((
                    effect,
                    runs_commands.then(|| Deed::AppliedFile(CronFile::name_for_resource(job))),
                ));
            }
            Action::ReportDisk(report) => return self.take_report(report, by),
            Action::WithdrawCopies(node) => {
                self.drop_copies_of(node);
                return Ok((Effect::Count(0), None));
            }
            Action::GoLive => return Ok(self.go_live()),
            Action::SetTimezone(zone) => return Ok(self.set_timezone(zone)),
            Action::Run(job) => {
                return Ok((
                    Effect::Started(self.run_now(by, *job, None)?),
                    Some(Deed::StartedRun),
                ));
            }

            Action::Backfill {
                job,
                firings,
                force,
            } => {
                let count = self.backfill(by, *job, firings, *force)?;
                (
                    count,
                    Deed::Backfilled {
                        firings: count,
                        force: *force,
                    },
                )
            }
            Action::Rerun { job, scheduled } => {
                self.rerun(by, *job, *scheduled)?;
                return Ok((Effect::Started(*scheduled), Some(Deed::Reran(*scheduled))));
            }
            Action::Kill(job) => (self.kill(by, *job), Deed::Killed),
            Action::Cancel { job, key: None } => (
                self.kill(by, *job) + self.cancel_bookings(by, *job),
                Deed::Killed,
            ),
            // Programs book and cancel by the thousand, and the runs' records say who did it.
            Action::Cancel {
                job,
                key: Some(key),
            } => {
                let count = self.cancel_booking(*job, key, &Reason::Killed { by: by.clone() });
                return Ok((Effect::Count(count), None));
            }
            Action::Book { job, runs } => {
                let effect = self.book(by, *job, runs)?;
                let deed = matches!(effect, Effect::Started(_)).then_some(Deed::StartedRun);
                return Ok((effect, deed));
            }
            Action::Pause { job, period } => (
                self.pause(by, *job, *period),
                Deed::Paused {
                    all: job.is_none(),
                    period: *period,
                },
            ),
            Action::Resume { job: Some(job) } => {
                let count = self.resume_job(*job).max(self.thaw(&Frozen::Job(*job)));
                (count, Deed::Resumed { all: false })
            }
            Action::Resume { job: None } => {
                let count = self.resume_all().max(self.thaw(&Frozen::All));
                (count, Deed::Resumed { all: true })
            }
            Action::Freeze {
                target,
                from,
                until,
                why,
            } => {
                let freeze = Pause {
                    by: by.clone(),
                    since: self.now,
                    until: *until,
                    all: false,
                    from: *from,
                    why: why.clone(),
                };
                let deed = Deed::Froze {
                    owner: self.state.owner_of_jobs(target),
                    from: from.map_or(self.now, |from| from.max(self.now)),
                    until: *until,
                    why: why.clone(),
                };
                (self.freeze(target, freeze)?, deed)
            }
            Action::Thaw { target, planned } => {
                let count = if *planned {
                    self.cancel_freezes(target)
                } else {
                    self.thaw(target)
                };
                (
                    count,
                    Deed::Thawed {
                        owner: self.state.owner_of_jobs(target),
                        planned: *planned,
                    },
                )
            }
            Action::Release { job, force } => (
                self.release_job(by, *job, *force),
                Deed::Released { force: *force },
            ),
            Action::Reset(job) => (self.reset(*job).into(), Deed::ResetFence),
            Action::ReleaseNamed { name, force } => (
                self.revoke(by, name, *force).into(),
                Deed::ReleasedNamed {
                    name: name.clone(),
                    force: *force,
                },
            ),
            Action::ResetNamed(name) => {
                self.reset_lock(name);
                (1, Deed::ResetNamed(name.clone()))
            }
            Action::Drain { node, drained } => {
                self.edit_member(node, |member| {
                    member.drained_by = drained.then(|| by.clone())
                });
                self.events.push(Event::Members);
                (
                    1,
                    if *drained {
                        Deed::Drained(node.clone())
                    } else {
                        Deed::ResumedNode(node.clone())
                    },
                )
            }
            Action::Forget(node) => (self.forget_node(node)?, Deed::RemovedNode(node.clone())),
            Action::RotateToken {
                name,
                digest,
                authority,
                grace,
            } => {
                self.rotate_token(name, *digest, *authority, *grace)?;
                (1, Deed::RotatedToken(name.clone()))
            }
            Action::SetTeam { team, may_replace } => {
                self.set_team(team, *may_replace)?;
                (1, Deed::SetTeam(team.name.clone()))
            }
            Action::RemoveTeam(name) => {
                self.remove_team(name)?;
                (1, Deed::RemovedTeam(name.clone()))
            }
            Action::CreateToken {
                name,
                scopes,
                digest,
                authority,
                team,
                lifetime,
            } => {
                let token = NewToken {
                    name,
                    scopes,
                    team: team.as_ref(),
                    lifetime: *lifetime,
                };
                self.create_token(by, token, *digest, *authority)?;
                (1, Deed::CreatedToken(name.clone()))
            }
            Action::RevokeToken(name) => {
                self.revoke_token(name)?;
                (1, Deed::RevokedToken(name.clone()))
            }
        };
        Ok((Effect::Count(count), Some(deed)))
    }
}
