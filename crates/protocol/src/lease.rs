//! What the holder of a lease sends, and what it is told.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    Epoch, Error, Fingerprint, Handicap, JobId, LeaseId, NodeName, Outcome, Pick, Problem, Profile,
    Reason, Serves, Settings, Time, Token, WorkId, http_status::Setback, limits,
};

/// The holder gives up this long before the leader does: time to stop what it was doing.
pub fn margin(term: Duration) -> Duration {
    (term / 5).min(Duration::from_secs(1))
}

/// All that a holder can ask of the state machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum LeaseRequest {
    Open(Open),
    Batch(Batch),
    /// The holder is leaving, and none of its runs is still going.
    Close(LeaseId),
}

impl LeaseRequest {
    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Open(open) => open.bytes(),
            Self::Batch(batch) => batch.bytes(),
            Self::Close(_) => 128,
        }
    }
}

impl Batch {
    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        self.commands.iter().map(Command::bytes).sum()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Open {
    pub applicant: Applicant,
    pub term: Duration,
    /// Grants from an earlier lease that are still going, or whose result is on its way.
    pub held: Vec<Token>,
    /// The API token that asks. The node fills it in.
    pub owner: Option<u64>,
    /// Only for a lease that a node opens for an HTTP request.
    #[serde(default)]
    pub key: Option<RequestKey>,
}

/// An HTTP request that may be sent again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestKey {
    /// The digest of its caller, its path and its `Idempotency-Key`.
    pub id: u64,
    /// The digest of what it asks for.
    pub input: u64,
}

impl RequestKey {
    pub fn reused() -> Problem {
        Problem::new(
            "this Idempotency-Key was used for a request with another body",
            "give each request a key of its own",
        )
    }

    pub fn in_progress() -> Problem {
        Problem::new(
            "a request with this Idempotency-Key is still being answered",
            "send it again in a moment",
        )
    }
}

impl Open {
    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        let Applicant::Program { serves, .. } = &self.applicant else {
            return 128;
        };
        128 + self.held.len() * 9
            + serves
                .versions
                .keys()
                .map(|job| job.len() + 9)
                .sum::<usize>()
    }

    pub fn new(applicant: Applicant, term: Duration) -> Self {
        Self {
            applicant,
            term,
            held: Vec::new(),
            owner: None,
            key: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Applicant {
    Node {
        name: NodeName,
        epoch: Epoch,
        profile: Profile,
        settings: Settings,
        /// The newest that it reads.
        format: u8,
        /// Those of its secret.
        #[serde(default)]
        authorities: Vec<Fingerprint>,
    },
    Client {
        label: Arc<str>,
    },
    Program {
        name: NodeName,
        epoch: Epoch,
        profile: Profile,
        serves: Arc<Serves>,
    },
}

/// Commands that were ready together. A lease has one batch in flight, and numbers them from 1.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub lease: LeaseId,
    pub number: u64,
    /// The lease's news up to this one has arrived.
    pub heard: u64,
    pub commands: Vec<Command>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Claims the firing that follows the fence.
    Fire {
        firing: AtFence,
        wall: Option<i64>,
        due: Time,
        terms: Terms,
        wait: bool,
    },
    /// Claims a row of the work table.
    Take {
        job: JobId,
        version: u32,
        work: WorkId,
        terms: Terms,
    },
    /// Records that the firings from the fence up to `through` will not run.
    Pass {
        firing: AtFence,
        through: Time,
        outcome: Outcome,
        reason: Reason,
    },
    /// Records that a row will not run.
    Discard {
        job: JobId,
        work: WorkId,
        outcome: Outcome,
        reason: Reason,
    },
    /// The sender's run was going when the firing came, and the job has `overlap=replace`.
    Replace {
        firing: AtFence,
    },
    /// Something of the job is due and nobody claims it.
    Stranded {
        job: JobId,
        fence: Time,
        turn: u64,
        scheduled: Time,
        why: Arc<str>,
    },
    Finish {
        job: JobId,
        token: Token,
        ending: Box<Ending>,
    },
    /// With a ticket, it joins the queue of a lock that is held, and the result comes as news.
    Acquire {
        name: Arc<str>,
        min_interval: Option<Duration>,
        ticket: Option<u64>,
        #[serde(default)]
        slots: u32,
        #[serde(default)]
        label: Option<Arc<str>>,
    },
    /// Leaves a lock's queue.
    Withdraw(u64),
    Release(Token),
    /// The sender takes no new work.
    Stopping,
    /// The sender's machine is in this boot.
    Booted(String),
    /// The job's schedule had its last firing, at this time, before the job was given that schedule.
    AlreadyPast {
        job: JobId,
        version: u32,
        scheduled: Time,
        wall: Option<i64>,
    },
    /// The run has been going for longer than its job's `warn-after`.
    Slow {
        job: JobId,
        token: Token,
    },
    /// Neither the firing at `scheduled` nor a later one has succeeded, and the job expected that `by` then.
    Late {
        job: JobId,
        version: u32,
        scheduled: Time,
        by: Time,
    },
    /// Some of the job's booked runs are due, and may join its queue.
    CallBookings {
        job: JobId,
    },
    /// All the jobs that this one follows have ended with the firing for which an arrival stands.
    Join {
        job: JobId,
        version: u32,
        arrival: u64,
        /// Their instants, in the order of `after`. It is empty if the arrival is from none of them.
        instants: Vec<Option<Time>>,
    },
}

impl Command {
    /// The job that it concerns.
    pub fn job(&self) -> Option<JobId> {
        match self {
            Self::Fire { firing, .. } | Self::Pass { firing, .. } | Self::Replace { firing } => {
                Some(firing.job)
            }
            Self::Take { job, .. }
            | Self::Discard { job, .. }
            | Self::Stranded { job, .. }
            | Self::AlreadyPast { job, .. }
            | Self::Slow { job, .. }
            | Self::Late { job, .. }
            | Self::CallBookings { job }
            | Self::Join { job, .. }
            | Self::Finish { job, .. } => Some(*job),
            _ => None,
        }
    }

    /// Whether it is within the limits for a client, which is not trusted to keep the state small.
    pub fn is_bounded(&self) -> bool {
        let fits = match self {
            Self::Finish { ending, .. } => {
                ending.has_bounded_items()
                    && !ending.outcome.is_open()
                    && ending
                        .tail
                        .as_ref()
                        .is_none_or(|tail| tail.len() <= limits::TAIL_BYTES)
                    && ending.calls.is_empty()
            }
            Self::Acquire {
                name, slots, label, ..
            } => check_lock(name, *slots, label.as_deref()).is_ok(),
            _ => true,
        };
        fits && self.text_bytes() <= limits::TEXT_BYTES
    }

    fn text_bytes(&self) -> usize {
        match self {
            Self::Fire { terms, .. } | Self::Take { terms, .. } => {
                terms.pick.instead_of.as_ref().map_or(0, |name| name.len())
            }
            Self::Pass { reason, .. } | Self::Discard { reason, .. } => reason.bytes(),
            Self::Stranded { why: text, .. } | Self::Acquire { name: text, .. } => text.len(),
            Self::Finish { ending, .. } => ending.reason.as_ref().map_or(0, Reason::bytes),
            Self::Booted(boot) => boot.len(),
            Self::Join { instants, .. } => 10 * instants.len(),
            Self::Replace { .. }
            | Self::AlreadyPast { .. }
            | Self::Slow { .. }
            | Self::Late { .. }
            | Self::CallBookings { .. }
            | Self::Withdraw(_)
            | Self::Release(_)
            | Self::Stopping => 0,
        }
    }

    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        let fixed = 128 + self.text_bytes();
        let Self::Finish { ending, .. } = self else {
            return fixed;
        };
        fixed + ending.bytes()
    }
}

/// Checks what a caller asks of a lock.
pub fn check_lock(name: &str, slots: u32, label: Option<&str>) -> Result<(), Problem> {
    if !(1..=limits::SLOTS).contains(&slots) {
        return Err(Problem::new(
            "the number of slots is out of range",
            format!("use 1 to {}", limits::SLOTS),
        ));
    }
    if label.is_some_and(|label| label.len() > limits::LABEL_BYTES) {
        return Err(Problem::new(
            "the label is too long",
            format!("keep it within {} bytes", limits::LABEL_BYTES),
        ));
    }
    crate::check_name("lock", name)
}

/// The firing after a job's fence, as a node's replica shows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct AtFence {
    pub job: JobId,
    pub version: u32,
    pub follows: Time,
    pub at: Time,
}

/// What a claimant worked out from the schedule, which the state machine cannot evaluate.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// The run must not start after this. A claim can spend a whole outage in flight.
    pub good_until: Time,
    /// When a run that must not overlap this one could first start, if ever.
    pub next_firing: Option<Time>,
    pub pick: Pick,
}

/// A run's result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub outcome: Outcome,
    pub reason: Option<Reason>,
    pub exit_code: Option<i32>,
    /// When the command was really going.
    pub going: Option<(Time, Time)>,
    pub tail: Option<Arc<str>>,
    /// What an `each` job printed.
    pub items: Vec<Arc<str>>,
    /// The upstreams that an HTTP job tried.
    pub calls: Vec<CallResult>,
    pub load: Option<u16>,
    /// Without it, nothing is known of a request that was sent.
    #[serde(default)]
    pub setback: Option<Setback>,
}

impl Ending {
    pub fn new(outcome: Outcome, reason: Option<Reason>) -> Self {
        Self {
            outcome,
            reason,
            exit_code: None,
            going: None,
            tail: None,
            items: Vec::new(),
            calls: Vec::new(),
            load: None,
            setback: None,
        }
    }

    /// Roughly the encoded size of its items and its tail.
    pub fn bytes(&self) -> usize {
        let items: usize = self.items.iter().map(|item| item.len() + 4).sum();
        items + self.tail.as_ref().map_or(0, |tail| tail.len())
    }

    pub fn has_bounded_items(&self) -> bool {
        let sizes = || self.items.iter().map(|item| item.len());
        self.items.len() <= limits::ITEMS
            && sizes().all(|size| size <= limits::ITEM_BYTES)
            && sizes().sum::<usize>() <= limits::ITEMS_BYTES
    }

    /// The cluster keeps the end of what a run has printed, if the run has gone wrong.
    pub fn keep_tail_of(&mut self, output: &str) {
        if self.outcome.is_trouble() && !output.is_empty() {
            let start = output.ceil_char_boundary(output.len().saturating_sub(limits::TAIL_BYTES));
            self.tail = Some(output[start..].into());
        }
    }

    /// The result of a run that was certainly not started, and so may be granted again.
    pub fn handed_back(handicap: Handicap) -> Self {
        Self::new(Outcome::Missed, Some(Reason::HandedBack(handicap)))
    }

    pub fn timed_out() -> Self {
        Self::new(Outcome::TimedOut, Some(Reason::Timeout))
    }

    /// The result of a run that its holder stopped for want of a lease.
    pub fn cut_off() -> Self {
        Self::new(Outcome::Lost, Some(Reason::CutOff))
    }

    /// A failure with an explanation and no exit code.
    pub fn error(error: impl ToString) -> Self {
        Self::new(Outcome::Failed, Some(Reason::error(error)))
    }
}

/// The result of one use of a candidate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallResult {
    /// The key of its name.
    pub key: u64,
    pub ok: bool,
    pub took: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Response {
    Done,
    /// `kept` are the tokens from the holder's earlier lease that still hold.
    Opened {
        lease: LeaseId,
        kept: Vec<Token>,
    },
    /// `revision` tells when a replica has caught up with the batch.
    Replies {
        revision: u64,
        replies: Vec<Reply>,
    },
    LeaseEnded,
    Operated(Result<Effect, Denial>),
    /// It cannot be done now, but may be later.
    NotYet(Problem),
    Rejected(Problem),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Granted(Grant),
    /// Losing is an ordinary result.
    Refused(Refusal),
    /// Applied, with nothing for the sender to run yet.
    Done,
    /// Not applied, since the commands before it were as much work as one batch may be. It is to be sent again.
    Later,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub token: Token,
    pub at: Time,
    /// Without a lease, the holder must have stopped by then.
    pub stop_by: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Refusal {
    /// The fence has passed the firing, or the row is gone.
    AlreadyRan,
    /// It is not yet due in cluster time.
    Early,
    /// The claim took too long to arrive.
    Expired,
    /// The job was edited, paused or removed, or its fence is elsewhere.
    Outdated,
    Held,
    /// The last grant was less than the minimum interval ago.
    TooSoon,
    /// The node, the group or the lock map has no room.
    Full,
    /// The sender may not run it.
    NotEligible,
    /// It was granted, but the token no longer holds.
    Revoked,
    InvalidName,
}

impl Refusal {
    pub const ALL: [Self; 10] = [
        Self::AlreadyRan,
        Self::Early,
        Self::Expired,
        Self::Outdated,
        Self::Held,
        Self::TooSoon,
        Self::Full,
        Self::NotEligible,
        Self::Revoked,
        Self::InvalidName,
    ];
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    /// How many jobs, runs or firings it touched.
    Count(u32),
    /// A manual run, known by this instant.
    Started(Time),
    /// The files that were not taken, because their sender is behind.
    Files { drifted: Vec<String> },
    /// How many runs are new, and the instant by which the first that was asked for is known.
    Booked { new: u32, first: Time },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Denial {
    /// The lock is held, and the job's overlap policy does not wait.
    Held(Problem),
    Invalid(Vec<Problem>),
    /// Its id is that of another request.
    KeyReused,
    /// Its precondition does not hold.
    Changed(Problem),
}

impl From<Problem> for Denial {
    fn from(problem: Problem) -> Self {
        Self::Invalid(vec![problem])
    }
}

/// What a client is told unasked. It is kept until one of the client's batches acknowledges it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum News {
    /// A wait is over.
    Turn {
        ticket: u64,
        result: Result<Grant, Refusal>,
    },
    /// The holder should stop, or no longer holds.
    Revoked { token: Token, reason: Reason },
}

/// Something that has a timer.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub enum Key {
    /// The next firing behind a job's fence.
    Fence(JobId),
    /// The head of a job's queue.
    Queue(JobId),
    /// A shard, an item, or a booked run that need not wait for others.
    Part(JobId, WorkId),
    /// A job's `warn-after` and `expect-by`.
    Expectations(JobId),
    /// The earliest of a job's booked runs.
    Bookings(JobId),
}

impl Key {
    pub fn job(self) -> JobId {
        let (Self::Fence(job)
        | Self::Queue(job)
        | Self::Part(job, _)
        | Self::Expectations(job)
        | Self::Bookings(job)) = self;
        job
    }
}

/// Why a lock was not granted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum NotGranted {
    /// Someone else held it for as long as the caller would wait.
    Held,
    /// It was last granted less than the minimum interval ago.
    TooSoon,
}

impl NotGranted {
    /// Tells losing, which is ordinary, from a refusal that is an error.
    #[doc(hidden)]
    pub fn of(refusal: Refusal) -> Result<Self, Error> {
        match refusal {
            Refusal::Held => Ok(Self::Held),
            Refusal::TooSoon => Ok(Self::TooSoon),
            Refusal::Full => {
                Err(Problem::new("too many locks are held or waited for", "release some").into())
            }
            _ => Err(taken_away()),
        }
    }

    #[doc(hidden)]
    pub fn problem(self, name: &str) -> Problem {
        match self {
            Self::Held => Problem::new(
                format!("the lock {name} is held"),
                format!("`onecron locks lock:{name}` shows by whom"),
            ),
            Self::TooSoon => Problem::new(
                format!("the lock {name} was granted less than the minimum interval ago"),
                "",
            ),
        }
    }
}

pub fn taken_away() -> Error {
    Error::Unavailable(Problem::new(
        "the lease ended, or the lock was taken away, before it could be used",
        "ask again",
    ))
}
