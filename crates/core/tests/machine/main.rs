//! The state machine and the scheduler, with time as an argument.

mod alerts;
mod attention;
mod bookings;
mod chains;
mod history;
mod job_set;
mod joins;
mod lock_map;
mod pauses;
mod programs;
mod rig;
mod scheduling;
mod settings;
mod teams;
