//! What a change of files would do, found by making it on a copy of the state.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use onecron_schedule::JobSpec;

use super::{Difference, JobChange, Preview, View};
use crate::{
    Problem,
    model::Job,
    request::{Denial, Request, Response},
};

impl View<'_> {
    pub fn preview(&mut self, request: &Request) -> Result<Preview, Denial> {
        let before = self.state;
        let mut state = before.clone();
        if let Response::Operated(Err(denial)) = state.apply(self.now, request, &mut Vec::new()) {
            return Err(denial);
        }

        let mut after = View::new(&state, self.now);
        let entry = |view: &mut View, job: &Job, schedule: &str, differences| JobChange {
            name: job.name.clone(),
            schedule: schedule.to_owned(),
            next: view.next_firing(job),
            differences,
            values: Vec::new(),
        };

        let mut preview = Preview::default();
        for (id, job, spec) in state.jobs() {
            match before.live(id) {
                None => preview
                    .added
                    .push(entry(&mut after, job, &spec.schedule, Vec::new())),
                Some((old, _)) if old.version == job.version => preview.unchanged += 1,
                Some((old, old_spec)) => {
                    let differences = [
                        (old_spec.schedule != spec.schedule)
                            .then(|| format!("schedule was {}", old_spec.schedule)),
                        (old.name != job.name).then(|| format!("name was {}", old.name)),
                        (old_spec.command != spec.command).then(|| "command".into()),
                        (old_spec.zone != spec.zone).then(|| "time zone".into()),
                        (old_spec.holidays() != spec.holidays()).then(|| "holidays".into()),
                        (old_spec.flags != spec.flags).then(|| "flags".into()),
                        (old_spec.user != spec.user).then(|| "user".into()),
                        (old_spec.options() != spec.options()).then(|| "options".into()),
                        (old_spec.env() != spec.env()).then(|| "variables".into()),
                    ];
                    let differences = Vec::from_iter(differences.into_iter().flatten());
                    // A release that knows more options gives the same line another digest.
                    if differences.is_empty() {
                        preview.unchanged += 1;
                        continue;
                    }
                    let values = differing_values((old, &old_spec), (job, &spec));
                    preview.changed.push(JobChange {
                        values,
                        ..entry(&mut after, job, &spec.schedule, differences)
                    });
                }
            }

            if preview.warnings.len() < 20
                && let Some(why) = state.lacks_node(&spec)
            {
                let message = format!("job {} has no eligible node: {why}", job.name);
                preview
                    .warnings
                    .push(Problem::new(message, "it will not run until there is one").into());
            }
        }

        for (_, job, spec) in before.jobs().filter(|(id, ..)| state.live(*id).is_none()) {
            preview
                .removed
                .push(entry(self, job, &spec.schedule, Vec::new()));
        }
        Ok(preview)
    }
}

/// Values that are shown for one job, and the characters of each. A variable may stand above any number of jobs.
const SHOWN_VALUES: usize = 8;
const SHOWN_CHARACTERS: usize = 200;

fn differing_values(old: (&Job, &JobSpec), new: (&Job, &JobSpec)) -> Vec<Difference> {
    let (old, new) = (values_of(old.0, old.1), values_of(new.0, new.1));
    let shown = |value: &Cow<str>| value.chars().take(SHOWN_CHARACTERS).collect();

    let keys = BTreeSet::from_iter(old.keys().chain(new.keys()));
    let differing = keys
        .into_iter()
        .filter(|key| old.get(*key) != new.get(*key))
        .take(SHOWN_VALUES);
    differing
        .map(|key| Difference {
            what: key.clone(),
            old: old.get(key).map(shown),
            new: new.get(key).map(shown),
        })
        .collect()
}

fn values_of<'a>(job: &'a Job, spec: &'a JobSpec) -> BTreeMap<String, Cow<'a, str>> {
    let of_line = [
        ("name", Some(&*job.name)),
        ("schedule", Some(&*spec.schedule)),
        ("command", Some(&*spec.command)),
        ("time zone", spec.zone.as_deref()),
        ("user", spec.user.as_deref()),
    ];
    let of_line = of_line
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?.into())));
    let options = spec
        .options()
        .shown()
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.into()));
    let variables = spec
        .env()
        .into_iter()
        .map(|(name, value)| (format!("${name}"), value.into()));
    of_line.chain(options).chain(variables).collect()
}
