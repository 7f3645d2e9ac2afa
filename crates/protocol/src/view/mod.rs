//! The state as people and scripts read it. Field names here are those of `--json` and of the HTTP API.

mod access;
mod history;
mod jobs;
mod overview;
mod status;

pub use access::{CallerView, TeamView, TokenView};
pub use history::{Audit, ChainStep, Change, Finding, LossView, Outage, Progress, RunView, Why};
pub use jobs::{
    Difference, JobChange, JobDetail, JobRow, JobView, LockView, OptionView, ParamView, Preview,
    Recent, RevisionView,
};
pub use overview::{Day, FileView, JobOrder, JobState, JobTrouble, Minute, StateCount, Upcoming};
pub use status::{Containment, NodeView, Notice, ProgramView, Status};
