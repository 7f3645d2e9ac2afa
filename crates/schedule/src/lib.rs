//! Cron expressions and cron files.
//!
//! This crate never reads a clock and never runs a command. Its one input besides its arguments is
//! the system's time zone database, and only [`Zone`] reads that: parsing a file and evaluating a
//! schedule are separate steps, so a parsed file means the same on every node.

mod digest;
mod expr;
mod file;
pub mod limits;
mod spelling;
mod zone;

pub use digest::digest;
pub use expr::{Firing, Schedule};
pub use file::{
    CronFile, FileKind, Flags, Group, Host, HttpCall, JobLine, JobSpec, JobType, Missed, NoHost,
    OnLost, Options, Overlap, PROGRAM_PREFIX, Parsed, Placement, Script, Section, Setter, Size,
    UrlInFile, When, advise, check_links, decode, is_user_name, origins_of, parse_env_file,
    parse_tag, parse_targets, raw_byte, sections, shown_tag, to_bytes, unknown_first_word,
};
pub use onecron_protocol::{JobName, NodeName, Problem, check_name, parse_duration};
pub use spelling::nearest;
pub use zone::Zone;
