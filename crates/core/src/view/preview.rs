//! What a change of files would do, found by making it on a copy of the state.

use super::{JobChange, Preview, View};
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
                        (old_spec.user != spec.user).then(|| "user".into()),
                        (old_spec.options() != spec.options()).then(|| "options".into()),
                        (old_spec.env() != spec.env()).then(|| "variables".into()),
                    ];
                    preview.changed.push(entry(
                        &mut after,
                        job,
                        &spec.schedule,
                        differences.into_iter().flatten().collect(),
                    ));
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
