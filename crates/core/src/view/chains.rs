//! A firing as it goes through a chain, and finding the firing that is to be rerun.

use std::collections::{BTreeMap, BTreeSet};

use onecron_schedule::When;

use super::{ChainStep, Edge, View};
use crate::{
    JobName, Problem, Time,
    chain::Chain,
    model::{JobId, Outcome, Reason, Record},
};

/// Followers that are drawn, and steps in all.
const FOLLOWERS: usize = 50;
const STEPS: usize = 200;

impl<'a> View<'a> {
    pub(super) fn chain_up_to(&mut self, id: JobId) -> Result<Chain<'a>, Problem> {
        Chain::up_to(&[id], self.state, &mut self.calendars)
    }

    /// The job, all before it and its followers. `at` is the job's own instant in the firing.
    pub(super) fn chain_steps(
        &mut self,
        id: JobId,
        at: Option<Time>,
    ) -> Result<Vec<ChainStep>, Problem> {
        let state = self.state;
        let (mut jobs, mut looked_at) = (vec![id], 0);
        while let Some(job) = jobs.get(looked_at).filter(|_| jobs.len() <= FOLLOWERS) {
            let mut followers = state.followers_of(*job);
            followers.retain(|follower| !jobs.contains(follower));
            jobs.extend(followers.into_iter().take(FOLLOWERS));
            looked_at += 1;
        }
        let chain = Chain::up_to(&jobs, state, &mut self.calendars)?;
        if chain.steps.len() == 1 {
            return Ok(Vec::new());
        }

        let firing = at.map(|at| chain.firing_with(id, at)).unwrap_or_default();
        let needed = BTreeSet::from_iter(chain.steps.iter().flat_map(|step| &step.after));
        let (mut depths, mut unended) = (BTreeMap::new(), BTreeSet::new());
        let mut steps = Vec::new();
        for step in &chain.steps {
            let depth = step
                .after
                .iter()
                .map(|earlier| depths[earlier] + 1)
                .max()
                .unwrap_or(0);
            depths.insert(step.id, depth);
            let scheduled = firing.get(&step.id).copied();
            let records = scheduled
                .map(|at| self.all_records_of(step.id, at))
                .unwrap_or_default();
            let is_behind = step.after.iter().any(|earlier| unended.contains(earlier));
            let is_unended = is_behind || chain.is_busy(step, &firing);
            unended.extend(is_unended.then_some(step.id));

            let outcome = Record::verdict(&records);
            let verdict = match outcome {
                Some(outcome) if outcome.is_open() || !is_unended => outcome.to_string(),
                _ if !is_unended => "none".into(),
                _ if step.after.is_empty() && scheduled > Some(self.now) => "upcoming".into(),
                _ => "waiting".into(),
            };
            let has_earlier_cause = is_behind
                || (!is_unended
                    && records.last().is_some_and(|record| {
                        matches!(
                            record.reason,
                            Some(Reason::ChainBroken { .. } | Reason::NoPartner(_))
                        )
                    }));
            let is_in_the_way =
                is_unended || outcome.is_some_and(|outcome| outcome != Outcome::Succeeded);
            steps.push(ChainStep {
                job: step.job.name.clone(),
                after: step
                    .after
                    .iter()
                    .map(|earlier| self.name_of(*earlier))
                    .collect(),
                when: state
                    .live(step.id)
                    .map_or(When::Success, |(_, spec)| spec.options().when)
                    .word()
                    .into(),
                depth,
                scheduled,
                verdict,
                holds_up: is_in_the_way && !has_earlier_cause && needed.contains(&step.id),
            });
        }
        steps.drain(..steps.len().saturating_sub(STEPS));
        Ok(steps)
    }

    fn name_of(&self, id: JobId) -> JobName {
        self.state.jobs[&id].name.clone()
    }

    /// The one firing that an operator means by a time or a date, if it can be run again.
    pub fn firing_to_rerun(&mut self, id: JobId, text: &str, force: bool) -> Result<Time, Problem> {
        let (name, chain) = (self.name_of(id), self.chain_up_to(id)?);
        let at = self.only_firing(&chain, id, text)?;
        let firing = chain.firing_with(id, at);

        let is_open = self.state.is_open(id, at);
        if let Some(step) = chain
            .steps
            .iter()
            .find(|step| !is_open && chain.is_busy(step, &firing))
        {
            return Err(Problem::new(
                format!("{} has not ended with that firing", step.job.name),
                format!("`onecron why {name} {at}` says what it waits for"),
            ));
        }

        let verdict_on = |earlier: &JobId| {
            let verdict = firing
                .get(earlier)
                .and_then(|at| Record::verdict(&self.all_records_of(*earlier, *at)));
            verdict.unwrap_or(Outcome::Skipped)
        };
        let followed = self.state.predecessors(id);
        let needs_success = self
            .state
            .live(id)
            .is_some_and(|(_, spec)| spec.options().when == When::Success);
        if needs_success
            && !force
            && let Some(unmet) = followed
                .iter()
                .find(|earlier| verdict_on(earlier) != Outcome::Succeeded)
        {
            let earlier = self.name_of(*unmet);
            return Err(Problem::new(
                format!("{name} follows {earlier}, which has no success on record for that firing"),
                format!("rerun {earlier}, and {name} follows by itself; or pass --force"),
            ));
        }
        Ok(at)
    }

    /// One of the schedule goes before any run by hand.
    fn only_firing(&mut self, chain: &Chain, id: JobId, text: &str) -> Result<Time, Problem> {
        let (from, mut to) = (
            self.moment(id, text, Edge::Start)?,
            self.moment(id, text, Edge::End)?,
        );
        if to == Time::from_secs(to.secs()) {
            to = Time::from_secs(to.secs() + 1).just_before();
        }
        let to = to.min(self.now);

        let last_before = |at: &Time| chain.last_instant(id, at.just_before());
        let scheduled = std::iter::successors(chain.last_instant(id, to), last_before);
        let mut found = Vec::from_iter(scheduled.take_while(|at| *at >= from).take(2));
        if found.is_empty() {
            found.extend(
                self.state
                    .history
                    .newest(id, to)
                    .map(|record| record.scheduled)
                    .take_while(|at| *at >= from),
            );
            found.dedup();
        }

        let name = self.name_of(id);
        match found[..] {
            [only] => Ok(only),
            [] => Err(Problem::new(
                format!("{name} has had no firing at `{text}`"),
                format!(
                    "`onecron runs {name}` lists its firings, and `onecron backfill` runs those from before it was added"
                ),
            )),
            [last, ..] => Err(Problem::new(
                format!("{name} has several firings at `{text}`"),
                format!("give the exact time of one, such as {last:#}"),
            )),
        }
    }
}
