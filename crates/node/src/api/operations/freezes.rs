//! Pauses that may lie ahead.

use onecron_core::{
    State, Time, limits,
    model::Frozen,
    request::Action,
    view::{Edge, View},
};
use onecron_protocol::{
    Error, JobId, Problem,
    operation::{Changed, Freeze, Thaw},
};
use onecron_schedule::digest;

use super::{Asked, Handled, Table, changes::change};

pub fn add(table: &mut impl Table) {
    table.route(freeze);
    table.route(thaw);
}

/// What a request names.
struct Named<'a> {
    job: Option<&'a str>,
    file: Option<&'a str>,
    team: Option<&'a str>,
    all: bool,
}

impl Named<'_> {
    /// Also returns the job, if it is one.
    fn find(&self, asked: &Asked, state: &State) -> Result<(Option<JobId>, Frozen), Error> {
        match (self.job, self.file, self.team, self.all) {
            (Some(name), None, None, false) => {
                let job = asked.find_job(state, name)?;
                Ok((Some(job), Frozen::Job(job)))
            }
            (None, Some(name), None, false) => {
                let file = state
                    .find_file(&asked.caller.whole_name(name))
                    .map_err(Error::NotFound)?;
                Ok((None, Frozen::File(digest(&file.name))))
            }
            (None, None, Some(name), false) => {
                let team = state.find_team(name).map_err(Error::NotFound)?;
                Ok((None, Frozen::Team(team.name.clone())))
            }
            (None, None, None, true) => Ok((
                None,
                asked
                    .caller
                    .team()
                    .map_or(Frozen::All, |team| Frozen::Team(team.into())),
            )),
            _ => Err(Problem::new(
                "it is not clear which jobs are meant",
                "give one of `job`, `file`, `team` and `all`",
            )
            .into()),
        }
    }
}

async fn freeze(asked: Asked, request: Freeze) -> Handled<Changed> {
    if request
        .reason
        .as_ref()
        .is_some_and(|reason| reason.len() > limits::PAUSE_REASON_BYTES)
    {
        let hint = format!("keep it within {} bytes", limits::PAUSE_REASON_BYTES);
        return Err(Problem::new("the reason is too long", hint).into());
    }

    let named = Named {
        job: request.job.as_deref(),
        file: request.file.as_deref(),
        team: request.team.as_deref(),
        all: request.all,
    };
    let decide = |state: &State| {
        let (job, target) = named.find(&asked, state)?;
        let (from, until) = times(&request, state, job, asked.node.cluster.clock.now())?;
        let why = request.reason.as_deref().map(Into::into);
        Ok((
            job,
            Action::Freeze {
                target,
                from,
                until,
                why,
            },
        ))
    };
    change(&asked, decide).await
}

fn times(
    request: &Freeze,
    state: &State,
    job: Option<JobId>,
    now: Time,
) -> Result<(Option<Time>, Time), Problem> {
    let read = |text: &str, edge, seen_from| {
        let mut view = View::new(state, seen_from);
        match job {
            Some(job) => view.moment(job, text, edge),
            None => view.moment_of_cluster(text, edge),
        }
    };
    let from = request
        .from
        .as_deref()
        .map(|text| read(text, Edge::Ahead, now))
        .transpose()?;
    let start = from.map_or(now, |from| from.max(now));

    let until = match (&request.until, request.period) {
        (None, None) => Time::MAX,
        (None, Some(period)) => start + period.0,
        (Some(text), None) => {
            let first = read(text, Edge::Ahead, now)?;
            let last = read(text, Edge::End, now).unwrap_or(first);
            if last > first {
                // A date takes in its whole day.
                last.just_after()
            } else if first <= start {
                // As in `--from "tomorrow 22:00" --until 06:00`.
                read(text, Edge::Ahead, start)?
            } else {
                first
            }
        }
        (Some(_), Some(_)) => {
            return Err(Problem::new(
                "the pause has two ends",
                "give `until` or `for`",
            ));
        }
    };
    Ok((from, until))
}

async fn thaw(asked: Asked, request: Thaw) -> Handled<Changed> {
    let named = Named {
        job: request.job.as_deref(),
        file: request.file.as_deref(),
        team: request.team.as_deref(),
        all: request.all,
    };
    let decide = |state: &State| {
        let (job, target) = named.find(&asked, state)?;
        Ok((
            job,
            Action::Thaw {
                target,
                planned: request.planned,
            },
        ))
    };
    change(&asked, decide).await
}
