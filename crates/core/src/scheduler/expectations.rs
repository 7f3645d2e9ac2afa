//! When a job's `warn-after` or `expect-by` is next at stake.

use std::time::Duration;

use onecron_schedule::{JobSpec, Zone};

use crate::{
    Calendars, State, Time,
    model::{Job, JobId, Token},
    request::Command,
};

const DAY: Duration = Duration::from_hours(24);

pub(super) fn has_any(spec: &JobSpec) -> bool {
    spec.options().warn_after.is_some() || spec.options().expect_by.is_some()
}

/// The command to send unless the job does something first, and when.
pub(super) fn next(
    state: &State,
    id: JobId,
    now: Time,
    calendars: &mut Calendars,
) -> Option<(Time, Command)> {
    let (job, spec) = state.live(id)?;
    let both = [
        slow_run(state, id, job, &spec),
        late_day(state, id, job, &spec, now, calendars),
    ];
    both.into_iter().flatten().min_by_key(|(at, _)| *at)
}

fn slow_run(state: &State, id: JobId, job: &Job, spec: &JobSpec) -> Option<(Time, Command)> {
    let longest = spec.options().warn_after?;
    let reported = job
        .expected
        .as_ref()
        .map_or(Token::default(), |expected| expected.slow);
    let token = *job
        .runs
        .get(job.runs.partition_point(|token| *token <= reported))?;
    Some((
        state.runs.get(&token)?.granted + longest,
        Command::Slow { job: id, token },
    ))
}

/// A day runs from one `expect-by` to the next. If the job fires in it, its first firing or a later one must succeed.
fn late_day(
    state: &State,
    id: JobId,
    job: &Job,
    spec: &JobSpec,
    now: Time,
    calendars: &mut Calendars,
) -> Option<(Time, Command)> {
    let time_of_day = spec.options().expect_by?;
    let zone = calendars.zone(state, spec.zone.as_ref()).ok()?;
    let end_of_day = |at| next_time_of_day(&zone, time_of_day, at);

    // A follower has the firings of the jobs that start its chain, since it was added.
    let timeline_of = |head| calendars.timeline(state, state.job(head)?).ok();
    let timelines: Vec<_> = state
        .heads_of(id)
        .into_iter()
        .map(timeline_of)
        .collect::<Option<_>>()?;
    let added = if spec.options().is_follower() {
        job.eras.last()
    } else {
        job.eras.first()
    }?
    .from;
    let reported = job
        .expected
        .as_ref()
        .and_then(|expected| expected.late.last())
        .map_or(Time::MIN, |late| late.by);

    // Of the days that are over, only the last is looked at.
    let mut start = end_of_day(now - 2 * DAY).max(reported);
    loop {
        let firings = timelines
            .iter()
            .map(|timeline| timeline.next_to_run(start.just_before().max(added)));
        let scheduled = firings.max().flatten()?;
        let by = end_of_day(scheduled);
        if job.newest_success() < Some(scheduled) {
            return Some((
                by,
                Command::Late {
                    job: id,
                    version: job.version,
                    scheduled,
                    by,
                },
            ));
        }
        start = by;
    }
}

/// Strictly after an instant.
fn next_time_of_day(zone: &Zone, seconds: u32, after: Time) -> Time {
    let day = DAY.as_secs() as i64;
    let wall = after.secs() + zone.offset_at(after.secs());
    let today = wall - wall.rem_euclid(day) + i64::from(seconds);

    let on_each_day = (0..3).map(|days| Time::from_secs(zone.first_instant(today + days * day)));
    on_each_day
        .filter(|at| *at > after)
        .min()
        .unwrap_or(Time::MAX)
}
