//! `onecron show`.

use onecron_schedule::{JobSpec, Setter, origins_of, shown_tag};

use super::{JobDetail, OptionView, ParamView, View};
use crate::{Problem, model::JobId};

/// Firings ahead, and runs behind.
const SHOWN: usize = 5;

impl View<'_> {
    pub fn show(&mut self, id: JobId) -> Result<JobDetail, Problem> {
        let state = self.state;
        let (job, spec) = state.live(id).ok_or_else(|| {
            Problem::new(
                "the job has been removed",
                "`onecron runs` still shows its history",
            )
        })?;

        let mut next = Vec::new();
        while next.len() < SHOWN
            && let Some(at) = self.next_firing_after(job, next.last().copied().unwrap_or(self.now))
        {
            next.push(at);
        }
        next.extend(
            state
                .book_of(id)
                .iter()
                .flat_map(|book| book.waiting.keys().take(SHOWN)),
        );
        next.sort_unstable();
        next.truncate(SHOWN);

        let cause = self.cause(id, job, &spec);
        let params = spec.options().params.iter().map(|param| ParamView {
            name: param.name.to_string(),
            default: param.default.clone(),
        });

        Ok(JobDetail {
            trouble: cause.map(|cause| self.trouble(job, &cause)),
            params: params.collect(),
            job: self.job(id, job, &spec),
            description: spec.in_words()?,
            options: options_of(&spec),
            chain: self.why(id, None)?.chain,
            next,
            runs: self.runs(Some(id), SHOWN),
            version: None,
            definition: None,
        })
    }
}

fn options_of(spec: &JobSpec) -> Vec<OptionView> {
    let setters = spec.setters();
    let view = |(key, value): (&str, String)| {
        let (source, line) = match setters.get(key) {
            Some(Setter::Job(line)) => ("job", Some(*line)),
            Some(Setter::Defaults(line)) => ("file", Some(*line)),
            None => ("default", None),
        };
        OptionView {
            key: key.into(),
            value,
            source: source.into(),
            line,
        }
    };
    let mut options = Vec::from_iter(spec.options().shown_without_secrets().into_iter().map(view));

    let Some(team) = spec.team() else {
        return options;
    };
    let of_team = [
        (
            "user",
            spec.run_as()
                .filter(|_| spec.user.is_none())
                .unwrap_or_default()
                .to_owned(),
        ),
        (
            "one of the tags",
            Vec::from_iter(spec.team_tags().iter().map(shown_tag)).join(","),
        ),
        ("notify", origins_of(&team.notify).join(",")),
        (
            "max-running",
            team.max_running
                .map(|most| most.to_string())
                .unwrap_or_default(),
        ),
    ];
    for (key, value) in of_team.into_iter().filter(|(_, value)| !value.is_empty()) {
        options.push(OptionView {
            key: key.into(),
            value,
            source: "team".into(),
            line: None,
        });
    }
    options
}
