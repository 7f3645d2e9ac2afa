//! `onecron why`: what became of a firing, in plain words.

mod runs;
mod waits;

use std::{collections::BTreeMap, sync::Arc};

use onecron_schedule::{self as schedule, Zone};

use super::{ChainStep, Edge, View, Why, pauses::pause_in_words};
use crate::{
    Problem, Time,
    chain::Chain,
    model::{Booking, Input, Job, JobId, Outcome, Part, Record, Task, Trigger},
    span,
    timeline::{self, Timeline},
};

/// Runs of one firing that are spelled out.
const TOLD: usize = 12;

impl View<'_> {
    /// Explains the last firing at or before a moment.
    pub fn why(&mut self, id: JobId, moment: Option<&str>) -> Result<Why, Problem> {
        let state = self.state;
        let job = state
            .job(id)
            .ok_or_else(|| Problem::new("the job is gone", "`onecron jobs` lists the jobs"))?;
        let asked = moment
            .map(|text| self.moment(id, text, Edge::End))
            .transpose()?;
        let timeline = self.calendars.timeline(state, job)?;
        let zone = self
            .calendars
            .zone(state, job.eras.last().and_then(|era| era.zone.as_ref()))?;
        let next = self.next_firing(job);

        // Times are printed to the second, so the one asked for stands for its whole second.
        let until = asked.map_or(self.now, |at| Time::from_secs(at.secs() + 1).just_before());
        let chain = self.chain_up_to(id)?;
        let added = job
            .eras
            .last()
            .filter(|_| chain.steps.len() > 1)
            .map_or(Time::MIN, |era| era.from);
        let by_schedule = chain.last_instant(id, until).filter(|at| *at > added);
        // A firing for which it waits may have its own instant only later in the day.
        let awaited = job
            .arrivals
            .iter()
            .filter(|arrival| arrival.scheduled <= until);
        let awaited = awaited
            .filter_map(|arrival| {
                chain
                    .firing_with(arrival.from, arrival.scheduled)
                    .get(&id)
                    .copied()
            })
            .filter(|at| asked.is_none() || *at <= until)
            .max();
        let open = state
            .runs_of(job)
            .map(|(_, run)| &run.task)
            .chain(state.queue_of(id, job).map(|(_, work)| &work.task));
        let stored = state
            .history
            .newest(id, until)
            .next()
            .map(|record| record.scheduled);
        let booked = state
            .book_of(id)
            .and_then(|book| book.waiting.range(..=until).next_back())
            .map(|(at, _)| *at);
        let latest = open
            .map(|task| task.scheduled)
            .filter(|at| *at <= until)
            .chain(stored)
            .chain(booked)
            .chain(awaited)
            .chain(by_schedule)
            .max();
        // History may know of a firing of a schedule that the job has had too long ago to remember.
        let is_recorded = |at: &Time| {
            state
                .history
                .covering(id, *at)
                .is_some_and(|record| record.scheduled == *at)
        };
        let is_open = |at: &Time| state.runs_of(job).any(|(_, run)| run.task.scheduled == *at);
        let scheduled = asked
            .filter(|at| by_schedule == Some(*at) || is_recorded(at) || is_open(at))
            .or(latest);

        let spec = state.live(id).map(|(_, spec)| spec);
        let steps = self.chain_steps(id, scheduled)?;
        let mut story = Story {
            view: self,
            id,
            job,
            spec,
            chain,
            timeline,
            zone,
            lines: Vec::new(),
        };

        if let Some((asked, at)) = asked
            .zip(scheduled)
            .filter(|(asked, at)| asked.secs() != at.secs())
        {
            story.say(format!(
                "The last firing up to {} is the one at {}.",
                story.time(asked),
                story.time(at)
            ));
        }

        let (verdict, records) = match scheduled {
            Some(at) => story.firing(at),
            None => (story.nothing_yet(), Vec::new()),
        };
        story.standing(next);
        if !steps.is_empty() {
            story.say("Its chain:".into());
            story.lines.extend(
                ChainStep::draw(&steps)
                    .iter()
                    .map(|line| format!("  {line}")),
            );
        }

        let explanation = story.lines;
        let runs = records
            .iter()
            .take(1_000)
            .filter_map(|record| self.run(id, record))
            .collect();
        Ok(Why {
            job: job.name.clone(),
            scheduled,
            verdict,
            explanation,
            runs,
            next,
            chain: steps,
        })
    }
}

struct Story<'a> {
    view: &'a View<'a>,
    id: JobId,
    job: &'a Job,
    /// `None` for a removed job.
    spec: Option<schedule::JobSpec>,
    chain: Chain<'a>,
    timeline: Timeline,
    zone: Zone,
    lines: Vec<String>,
}

impl Story<'_> {
    fn say(&mut self, line: String) {
        self.lines.push(line);
    }

    fn time(&self, at: Time) -> String {
        super::in_zone(at, &self.zone)
    }

    fn due(&self, at: Time) -> Time {
        self.spec
            .as_ref()
            .map_or(at, |spec| timeline::due(self.id, spec, at))
    }

    fn nothing_yet(&mut self) -> String {
        let since = self
            .job
            .eras
            .first()
            .map(|era| format!(" The job was added at {}.", self.time(era.from)));
        self.say(format!(
            "{} has no firing up to then.{}",
            self.job.name,
            since.unwrap_or_default()
        ));
        if let Some(spec) = self
            .spec
            .clone()
            .filter(|spec| spec.options().is_follower())
        {
            self.say(format!(
                "It starts {}.",
                spec.in_words().unwrap_or_default()
            ));
        }
        "none".into()
    }

    fn firing(&mut self, at: Time) -> (String, Vec<Arc<Record>>) {
        let (state, now) = (self.view.state, self.view.now);

        if let Some(booking) = state
            .book_of(self.id)
            .and_then(|book| book.waiting.get(&at))
        {
            return (self.booking(at, booking), Vec::new());
        }
        let records = self.view.all_records_of(self.id, at);
        let waiting: Vec<_> = state
            .work_of(self.id)
            .map(|(_, work)| work)
            .filter(|work| work.task.scheduled == at)
            .collect();

        let (last, worst) = (
            Record::last_of_each_part(&records),
            Record::verdict(&records),
        );
        let firing = self.chain.firing_with(self.id, at);
        let awaited = self.chain.awaited(&firing).map(|step| step.id);
        let is_joining = self
            .job
            .arrivals
            .iter()
            .any(|arrival| firing.get(&arrival.from) == Some(&arrival.scheduled));
        let verdict = match worst {
            Some(outcome) if outcome.is_open() => outcome.to_string(),
            _ if !waiting.is_empty() || awaited.is_some() || is_joining => "waiting".into(),
            Some(outcome) => outcome.to_string(),
            _ if self.chain.steps.len() > 1 => "forgotten".into(),
            _ if self.due(at) > now => "upcoming".into(),
            _ if at > self.job.fence => "waiting".into(),
            _ => "forgotten".into(),
        };
        self.say(format!("{} at {}: {verdict}", self.job.name, self.time(at)));

        match records
            .first()
            .map(|record| &record.trigger)
            .or(waiting.first().map(|work| &work.task.trigger))
        {
            Some(Trigger::Manual { by }) => {
                let input = records
                    .first()
                    .map(|record| &record.input)
                    .or(waiting.first().map(|work| &work.task.input));
                self.say(format!(
                    "{by} started it by hand{}.",
                    input_in_words(input.and_then(Option::as_deref))
                ))
            }
            Some(Trigger::After(_) | Trigger::Chain)
                if records.iter().all(|record| record.token.is_none()) && waiting.is_empty() => {}
            Some(Trigger::After(first)) => self.say(format!("It followed the success of {first}.")),
            Some(Trigger::Chain) if let Some(spec) = &self.spec => self.say(format!(
                "It starts {}.",
                spec.in_words().unwrap_or_default()
            )),
            Some(Trigger::Reboot) => {
                self.say("It was started because the node's machine had booted.".into())
            }
            _ if self.due(at) > at => self.say(format!(
                "Its jitter put it {} after that.",
                span(self.due(at).since(at))
            )),
            _ => {}
        }

        let parts = last.keys().filter(|part| ***part != Part::Whole).count();
        if parts > 0 {
            self.parts(at, &last, waiting.len());
        }
        let worth_telling = |record: &&Arc<Record>| {
            parts <= TOLD || record.part == Part::Whole || record.outcome.is_trouble()
        };

        for record in records.iter().filter(worth_telling).take(TOLD) {
            self.record(record, parts > 0);
        }

        match (waiting.first(), verdict.as_str()) {
            (Some(work), _) if work.not_before > now => {
                self.say(format!(
                    "Attempt {} is due at {}.",
                    work.task.attempt,
                    self.time(work.not_before)
                ));
            }
            (Some(work), _) if work.task.spread.is_none() => self.obstacle(&work.task),
            (None, "waiting") if let Some(earlier) = awaited => {
                let name = &state.jobs[&earlier].name;
                self.say(format!(
                    "It waits for {name}, earlier in its chain: see `onecron why {name}`."
                ));
            }
            (None, "waiting") if is_joining => {
                self.say("The jobs that it follows have just ended.".into())
            }
            (None, "waiting") => self.obstacle(&Task::new(self.id, at, Trigger::Schedule)),
            (None, "lost") if records.iter().any(|record| record.token.is_some()) => self.say(format!(
                "It may have done all, part or none of its work. If it is safe to repeat, `onecron rerun {} {at:#}` runs it again.",
                self.job.name
            )),
            (None, "forgotten") => self.say("It is older than the history that is kept.".into()),
            _ => {}
        }

        let lateness = self
            .job
            .expected
            .iter()
            .flat_map(|expected| &expected.late)
            .find(|late| (late.scheduled..late.by).contains(&at));
        if let Some(late) = lateness {
            self.say(format!(
                "The job had not succeeded by {}, as its expect-by asks.",
                self.time(late.by)
            ));
        }

        // An outage between a date and its backfill has not delayed it.
        let is_asked_for = records.first().is_some_and(|record| {
            record.after_backfill
                || matches!(
                    record.trigger,
                    Trigger::Backfill { .. } | Trigger::Rerun { .. }
                )
        });
        let settled = records
            .first()
            .map_or(now, |record| record.started.unwrap_or(record.ended));
        for outage in state
            .outages
            .iter()
            .filter(|outage| !is_asked_for && outage.from <= settled && at <= outage.to)
            .take(3)
        {
            self.say(format!(
                "The cluster had no majority from {} to {}.",
                self.time(outage.from),
                self.time(outage.to)
            ));
        }

        let before = state
            .history
            .covering(self.id, at.just_before())
            .filter(|record| record.through < at);
        if let Some(before) = before.filter(|record| record.outcome == Outcome::Missed) {
            self.say(format!("Before it, {}", self.unrun(before)));
        }
        (verdict, records)
    }

    fn booking(&mut self, at: Time, booking: &Booking) -> String {
        let verdict = if at > self.view.now {
            "upcoming"
        } else {
            "waiting"
        };
        self.say(format!("{} at {}: {verdict}", self.job.name, self.time(at)));
        let unpacked = booking.unpack();
        self.say(format!(
            "{} booked it{}.",
            unpacked.by,
            input_in_words(unpacked.input.as_deref())
        ));
        if at > self.view.now {
            return verdict.into();
        }

        if self.view.state.pause_at(self.job, self.view.now).is_some() {
            self.say("It waits for the job's pause to end.".into());
        } else {
            self.obstacle(&booking.task(self.id, at));
        }
        verdict.into()
    }

    fn parts(&mut self, at: Time, last: &BTreeMap<&Part, Outcome>, waiting: usize) {
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for (_, outcome) in last.iter().filter(|(part, _)| ***part != Part::Whole) {
            *counts.entry(outcome.to_string()).or_default() += 1;
        }
        counts.extend((waiting > 0).then(|| ("waiting".into(), waiting)));
        let total = self
            .job
            .spreads
            .iter()
            .find(|spread| spread.scheduled == at)
            .map(|spread| spread.parts as usize);
        let counts_text: Vec<_> = counts
            .iter()
            .map(|(outcome, count)| format!("{count} {outcome}"))
            .collect();
        self.say(format!(
            "Of its {} parts: {}.",
            total.unwrap_or(counts.values().sum()),
            counts_text.join(", ")
        ));
    }

    fn unrun(&self, record: &Record) -> String {
        let reason = record
            .reason
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        let (from, through, outcome) = (
            self.time(record.scheduled),
            self.time(record.through),
            record.outcome,
        );
        if record.through == record.scheduled {
            format!("the firing at {from} was {outcome}: {reason}.")
        } else {
            format!("all firings from {from} through {through} were {outcome}: {reason}.")
        }
    }

    /// How the job stands now.
    fn standing(&mut self, next: Option<Time>) {
        let Some(spec) = &self.spec else {
            return self.say("The job has since been removed.".into());
        };
        if let Some(why) = self.view.state.lacks_node(spec).or(self
            .job
            .stranded
            .as_deref()
            .map(str::to_owned))
        {
            self.say(format!("The job has no eligible node: {why}."));
        }

        if let Some(pause) = self.view.state.pause_at(self.job, self.view.now) {
            self.say(format!(
                "The job was paused {}.",
                pause_in_words(pause, &self.zone)
            ));
        } else if let Some(next) = next {
            self.say(format!(
                "The next firing is at {}, in {}.",
                self.time(next),
                span(next.since(self.view.now))
            ));
        }

        if let Some(book) = self.view.state.book_of(self.id)
            && let Some((first, _)) = book.waiting.get_min()
        {
            self.say(format!(
                "Runs that are booked: {}. The first is for {}.",
                book.waiting.len(),
                self.time(*first)
            ));
        }

        let planned = self
            .view
            .state
            .freezes_of(self.job)
            .filter(|freeze| freeze.from > Some(self.view.now));
        if let Some(freeze) = planned.min_by_key(|freeze| freeze.from) {
            self.say(format!(
                "The job will be paused {}.",
                pause_in_words(freeze, &self.zone)
            ));
        }
    }
}

/// Completes "it was started …".
fn input_in_words(input: Option<&Input>) -> String {
    let Some(Input { key, params }) = input else {
        return String::new();
    };
    let mut words = Vec::from_iter(key.iter().map(|key| format!("the key {key}")));
    words.extend(
        params
            .iter()
            .map(|(name, value)| format!("{name}={}", onecron_protocol::excerpt(value))),
    );
    if words.is_empty() {
        String::new()
    } else {
        format!(", with {}", words.join(", "))
    }
}
