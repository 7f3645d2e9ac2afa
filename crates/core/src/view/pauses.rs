//! Pauses and freezes in words.

use onecron_schedule::Zone;

use super::{Notice, View, in_zone};
use crate::{
    Time,
    model::{Frozen, Pause},
};

/// Freezes that `status` mentions.
const MENTIONED: usize = 20;

/// Completes "it was paused …".
pub(super) fn pause_in_words(pause: &Pause, zone: &Zone) -> String {
    let start = match pause.from {
        Some(from) => format!("from {}", in_zone(from, zone)),
        None => format!("at {}", in_zone(pause.since, zone)),
    };
    let until = if pause.until == Time::MAX {
        "it is resumed".into()
    } else {
        in_zone(pause.until, zone)
    };
    let why = pause
        .why
        .as_ref()
        .map(|why| format!(": {why}"))
        .unwrap_or_default();
    format!("by {} {start}, until {until}{why}", pause.by)
}

/// The jobs that a freeze is for, as a sentence and as a command name them.
pub(super) struct FrozenName {
    subject: String,
    pub(super) argument: String,
}

impl View<'_> {
    pub(super) fn name_frozen(&self, target: &Frozen) -> FrozenName {
        let owner = self.state.owner_of_jobs(target).unwrap_or_default();
        let (subject, argument) = match target {
            Frozen::All => ("all jobs".into(), "--all".into()),
            Frozen::File(_) => (format!("the jobs of {owner}"), format!("--file {owner}")),
            Frozen::Team(team) => (format!("the team {team}"), format!("--team {team}")),
            Frozen::Job(id) => {
                let name = self
                    .state
                    .job(*id)
                    .map(|job| job.name.to_string())
                    .unwrap_or_default();
                (name.clone(), name)
            }
        };
        FrozenName { subject, argument }
    }

    /// Those that have not ended, the earliest first.
    pub(super) fn freezes(&mut self) -> Vec<Notice> {
        let state = self.state;
        let zone = self.calendars.zone(state, None).unwrap_or(Zone::utc());
        let all = state
            .freezes
            .iter()
            .flat_map(|(target, all)| all.iter().map(move |freeze| (target, freeze)));
        let mut open = Vec::from_iter(all.filter(|(_, freeze)| freeze.until > self.now));
        open.sort_by_key(|(_, freeze)| freeze.from);

        let notice = |(target, freeze): (&Frozen, &Pause)| {
            let FrozenName { subject, argument } = self.name_frozen(target);
            let hint = if freeze.covers(self.now) {
                format!("`onecron resume {argument}` ends it")
            } else {
                format!("`onecron resume {argument} --planned` cancels it")
            };
            Notice {
                message: format!("a pause of {subject} {}", pause_in_words(freeze, &zone)),
                hint,
            }
        };
        open.into_iter().take(MENTIONED).map(notice).collect()
    }
}
