//! How large a cron file and its parts may be.

pub use onecron_protocol::limits::{DURATION, NAME_BYTES};

/// Bytes of cron files in one cluster. A change travels as one Raft entry, which every node holds in memory.
pub const FILE_BYTES: usize = 32 << 20;

/// Jobs in one cluster. Each costs every node about a kilobyte.
pub const JOBS: usize = 200_000;

/// Bytes in one line. Linux refuses a single argument or variable above 128 KiB.
pub const LINE_BYTES: usize = 64 << 10;

/// Bytes of the variables that one job sees. Linux allows arguments and environment 2 MiB together.
pub const ENV_BYTES: usize = 1 << 20;

/// Parts of one firing. All become rows of the work table at once.
pub const SHARDS: u32 = 10_000;

/// Retries of one run.
pub const RETRIES: u32 = 1_000;

/// Upstreams of one HTTP job. The cluster tracks the health of each.
pub const UPSTREAMS: usize = 64;

/// The `cron` crate walks no further.
pub const LAST_YEAR: u32 = 2100;

/// Errors that are reported at once. A file that is no cron file has one on every line.
pub const PROBLEMS: usize = 100;

/// Files in a directory, and sections in a file.
pub const FILES: usize = 10_000;

/// URLs in `notify`, and in `ping`. Each gets an alert of its own.
pub const TARGETS: usize = 8;

/// Days in one calendar: fifty holidays a year for twenty years. Each job that uses it keeps a copy.
pub const HOLIDAYS: usize = 1_000;

/// Calendars in one file.
pub const CALENDARS: usize = 100;

/// A calendar whose last date is nearer than this is about to run out.
pub const CALENDAR_NOTICE_DAYS: i64 = 60;

/// Parameters that one job declares.
pub const PARAMS: usize = 64;

/// Jobs in one `after=`; jobs that have several there; and `after` links that lead to one of those. Each of its
/// firings looks at all that lies before it.
pub const PREDECESSORS: usize = 64;
pub const JOINS: usize = 10_000;
pub const LINKS_BEFORE_A_JOIN: usize = 1_000;

/// The name of a team's file: the team's, and the longest that a disk allows.
pub const FILE_NAME_BYTES: usize = 300;
