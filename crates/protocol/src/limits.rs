//! Every bound on the replicated state, with its reason. Those on cron files are in `onecron_schedule::limits`.

use std::time::Duration;

/// Bytes in the name of a job, node, lock, group or tag. Names are printed in tables and logs.
pub const NAME_BYTES: usize = 128;

/// Any duration. Keeps arithmetic on instants far from overflow.
pub const DURATION: Duration = Duration::from_secs(3_660 * 86_400);

/// How long each node waits for the one before it in a firing's order. Far above a healthy claim's
/// few milliseconds, so that a healthy cluster makes one claim per firing.
pub const TAKEOVER_STEP: Duration = Duration::from_millis(200);

/// Further takeover steps after which a firing that nobody claims is reported as having no node.
pub const STRANDED_STEPS: usize = 10;

/// How much longer a member that is working through a burst of its own waits before it takes over.
pub const BURST_PATIENCE: Duration = Duration::from_secs(3);

/// A firing that is less late than this is not subject to its job's `missed` policy.
pub const JUST_LATE: Duration = Duration::from_secs(60);

/// A job whose firing has waited for longer than this is shown as blocked or overdue.
pub const OVERDUE: Duration = Duration::from_secs(60);

/// The times at which a job was not ready as expected that are remembered, for `why` and `audit`.
pub const LATE_DAYS: usize = 31;

/// A one-off job that comes later than this after its time is an old line, and worth no alert.
pub const RECENTLY_PAST: Duration = Duration::from_hours(24);

/// A run shorter than this never costs a firing. No schedule is tighter than a second, so such a
/// run can only meet the next firing because it started late.
pub const OVERLAP_GRACE: Duration = Duration::from_millis(750);

/// How far short of a job's `min-interval` a grant may fall. Without it, a job whose period equals
/// its interval would lose every firing that is claimed a millisecond faster than the one before.
pub const INTERVAL_SLACK: Duration = Duration::from_millis(250);

/// The gap between the catch-up runs of one `missed=all` job.
pub const CATCH_UP_GAP: Duration = Duration::from_millis(100);

/// The newest firings that `missed=all` catches up on: a week of an every-minute job.
pub const CATCH_UP: usize = 10_080;

/// The longest that a run outlives its node's lease, when nothing else ends it sooner.
pub const UNREACHABLE: Duration = Duration::from_secs(86_400);

/// Doubling stops here.
pub const BACKOFF_CAP: Duration = Duration::from_secs(3_600);

/// Times that `on-lost=retry` restarts one run. A job that kills its node must not go on for ever.
pub const LOSSES: u32 = 10;

/// Whole firings that wait for one job: queued, manual and backfilled ones.
pub const QUEUE: usize = 10_000;

/// Rows in the work table for one team, or for the jobs of no team. A long item counts as one more row per 256 bytes.
pub const WORK: u64 = 500_000;

/// Items from one firing, and their bytes. They travel in one Raft entry.
pub const ITEMS: usize = 100_000;
pub const ITEMS_BYTES: usize = 16 << 20;

/// Bytes of one item. It is passed in a variable.
pub const ITEM_BYTES: usize = 64 << 10;

/// Commands in one Raft entry, so that applying one stays within a few milliseconds.
pub const BATCH: usize = 2_048;

/// Jobs, rows and records that one batch may touch before its other commands are put off to the next.
/// A plain command touches a few, and the end of a run one for each follower or item.
pub const BATCH_STEPS: u64 = 20_000;

/// How long history is kept.
pub const HISTORY_AGE: Duration = Duration::from_secs(30 * 86_400);

/// What history may weigh: about 200,000 runs, and two more for each job.
pub const HISTORY_BYTES: u64 = 48 << 20;
pub const RECORD_BYTES: u64 = 256;

/// The end of a failed run's output that is replicated.
pub const TAIL_BYTES: usize = 4 << 10;

/// Earlier schedules of a job that are remembered, for `why` and `audit`.
pub const ERAS: usize = 8;

/// Finished runs of a job that firings still behind the fence are compared with.
pub const BUSY_SPANS: usize = 64;

/// Revisions of one file that are remembered.
pub const REVISIONS: usize = 1_000;

/// The contents of replaced revisions that are kept, all files together. The largest job set fits once.
pub const OLD_CONTENT_BYTES: usize = 32 << 20;

/// Undelivered alerts. Past this the oldest is dropped.
pub const ALERTS: usize = 10_000;

/// Operators' actions, and outages, that are remembered. A repeat of a remembered action is not applied again.
pub const JOURNAL: usize = 1_000;

/// Nodes in a cluster. Every firing ranks them all.
pub const MEMBERS: usize = 256;

/// A node's `--weight`.
pub const WEIGHT: u32 = 100;

/// Open leases, and named locks that are held or remember an interval.
pub const LEASES: usize = 100_000;
pub const NAMED_LOCKS: usize = 1_000_000;

/// Holders of one lock. A grant may look at every slot.
pub const SLOTS: u32 = 1_000;

/// Bytes of what a lock's holder says of itself.
pub const LABEL_BYTES: usize = 256;

/// Free locks whose last grant is remembered, although it asked for no interval that is still running.
pub const PAST_GRANTS: usize = 10_000;

/// A lease must outlast an election, and a dead holder blocks its locks for this long.
pub const LEASE: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(3_600);

/// Clocks further apart than this disagree, and one that is this far from cluster time is flagged.
pub const CLOCK_TOLERANCE: Duration = Duration::from_millis(500);

/// Callers that wait for named locks, all locks together.
pub const WAITERS: usize = 100_000;

/// Processes that run in-process jobs, all programs together. Each has a scheduler on some node.
pub const PROGRAM_MEMBERS: usize = 1_024;

/// Programs that have registered jobs.
pub const PROGRAMS: usize = 1_024;

/// Definitions of one program whose order is remembered. An earlier one that comes back counts as new.
pub const DEFINITIONS: usize = 32;

/// The definitions that are not in force and are kept for a rollback, all programs together. The largest fits once.
pub const STANDBY_BYTES: usize = 32 << 20;

/// Runs at once on one member. Each is in the state, and on a node has a keeper.
pub const RUNNING: u32 = 10_000;

/// Records that a listener is sent when it resumes. Past this it is told to look at everything anew.
pub const EVENTS_REPLAYED: u64 = 50_000;

/// API tokens.
pub const API_TOKENS: usize = 10_000;

/// Bytes of a reason, or of the label that a client gives itself. Both are kept in the state.
pub const TEXT_BYTES: usize = 4 << 10;

/// Freezes of one job, file or team that have not ended. Every claim looks at those of its job.
pub const FREEZES: usize = 32;

/// Bytes of the reason for a pause. Each record of a firing that it skips has a copy.
pub const PAUSE_REASON_BYTES: usize = 256;

/// Runs that are booked for later, by one team or by the jobs of no team. A run with long parameters counts as
/// one more for each 256 bytes.
pub const BOOKINGS: u64 = 2_000_000;

/// Tasks in one request. They are booked in one Raft entry.
pub const TASKS_AT_ONCE: usize = 10_000;

/// A key is remembered for this long after its run was due. Past so many keys for one team, a job forgets its
/// oldest sooner, and always keeps the last few.
pub const KEY_AGE: Duration = Duration::from_hours(30 * 24);
pub const KEYS: u64 = 1_000_000;
pub const KEYS_ALWAYS_KEPT: usize = 1_000;

/// Bytes of a key, and of a run's parameters together. Each record of the run has them.
pub const KEY_BYTES: usize = 256;
pub const PARAM_BYTES: usize = 32 << 10;

/// Firings for which one job waits until the other jobs that it follows have ended. Its planner looks at them all.
pub const ARRIVALS: usize = 1_000;

/// Teams, and the bytes of one's name, which stands in front of all that it owns.
pub const TEAMS: usize = 256;
pub const TEAM_NAME_BYTES: usize = 32;

/// A team's users, directories or tags. Each of its files has a copy.
pub const TEAM_LIST: usize = 64;

/// A team's jobs, unless it is given another cap. One team must not be able to fill the job set.
pub const TEAM_JOBS: u32 = 10_000;

/// A team's cron files may take so many bytes for each job that it may have, and at least so many in all.
pub const TEAM_BYTES_PER_JOB: usize = 400;
pub const TEAM_BYTES: usize = 1 << 20;

/// The use of an API token is written down at most this often.
pub const TOKEN_USE_GAP: Duration = Duration::from_mins(5);
