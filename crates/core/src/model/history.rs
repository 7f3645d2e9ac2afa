//! The verdict on every firing, within a cap.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use super::{
    Input, JobId, Outcome, Part, Pick, Reason, Run, Task, TeamName, Token, Trigger, collected,
};
use crate::{NodeName, Time, limits};

/// What became of one attempt, or of a stretch of firings that did not run for one reason.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub scheduled: Time,
    /// The last firing of a stretch; otherwise the same as `scheduled`.
    pub through: Time,
    pub trigger: Trigger,
    pub part: Part,
    pub attempt: u32,
    pub outcome: Outcome,
    pub reason: Option<Reason>,
    pub exit_code: Option<i32>,
    pub node: Option<NodeName>,
    pub token: Option<Token>,
    pub pick: Pick,
    pub started: Option<Time>,
    /// When it ended or was recorded.
    pub ended: Time,
    /// The end of a failed run's output.
    pub tail: Option<Arc<str>>,
    #[serde(default)]
    pub input: Option<Arc<Input>>,
    #[serde(default)]
    pub after_backfill: bool,
}

impl Record {
    /// For a task that was never granted.
    pub(crate) fn unrun(task: &Task, outcome: Outcome, reason: Option<Reason>, now: Time) -> Self {
        Self {
            scheduled: task.scheduled,
            through: task.scheduled,
            trigger: task.trigger.clone(),
            part: task.part.clone(),
            attempt: task.attempt,
            outcome,
            reason,
            exit_code: None,
            node: task.part.node().cloned(),
            token: None,
            pick: Pick::default(),
            started: None,
            ended: now,
            tail: None,
            input: task.input.clone(),
            after_backfill: task.after_backfill,
        }
    }

    /// For a run as it stands now.
    pub(crate) fn of_run(token: Token, run: &Run, now: Time) -> Self {
        let (outcome, reason) = match run.lease {
            Some(_) => (Outcome::Running, None),
            None => (Outcome::Unreachable, Some(run.why_unreachable())),
        };
        Self {
            node: Some(run.node.clone()),
            token: Some(token),
            pick: run.pick.clone(),
            started: Some(run.granted),
            ..Self::unrun(&run.task, outcome, reason, now)
        }
    }

    /// The task that it is the record of, as far as the jobs that follow it are concerned.
    pub(crate) fn firing(&self, job: JobId) -> Task {
        Task {
            input: self.input.clone(),
            after_backfill: self.after_backfill,
            ..Task::new(job, self.scheduled, self.trigger.clone())
        }
    }

    /// The last attempt at each part, of one firing's records in their order. Items that an earlier run listed do not count.
    pub(crate) fn last_of_each_part(records: &[Arc<Self>]) -> BTreeMap<&Part, Outcome> {
        let start = records
            .iter()
            .rposition(|record| record.part == Part::Whole)
            .unwrap_or(0);
        let mut last = BTreeMap::from_iter(
            records[start..]
                .iter()
                .map(|record| (&record.part, record.outcome)),
        );
        // Shards that have run since take the place of a verdict that kept the firing from being split.
        if last.len() > 1
            && last
                .get(&Part::Whole)
                .is_some_and(|outcome| *outcome != Outcome::Succeeded)
        {
            last.remove(&Part::Whole);
        }
        last
    }

    /// The verdict on a firing that has these records.
    pub(crate) fn verdict(records: &[Arc<Self>]) -> Option<Outcome> {
        let outcomes = Self::last_of_each_part(records).into_values();
        outcomes.max_by_key(|outcome| {
            (
                outcome.is_open(),
                outcome.is_trouble(),
                *outcome != Outcome::Succeeded,
            )
        })
    }

    /// When its command ended, if it had one and that is known. A run whose node has not been heard from may
    /// have ended at any time before it was given up.
    pub(crate) fn known_end(&self) -> Option<Time> {
        let is_given_up = match self.outcome {
            Outcome::Lost => self.reason != Some(Reason::CutOff),
            _ => matches!(self.reason, Some(Reason::Forced { .. })),
        };
        (self.token.is_some() && !self.outcome.is_open() && !is_given_up).then_some(self.ended)
    }

    fn weight(&self) -> u64 {
        let item = if let Part::Item { text, .. } = &self.part {
            text.len()
        } else {
            0
        };
        let texts = self.tail.as_ref().map_or(0, |tail| tail.len())
            + self.reason.as_ref().map_or(0, Reason::bytes)
            + self.input.as_ref().map_or(0, |input| input.bytes());
        limits::RECORD_BYTES + (item + texts) as u64
    }
}

/// Stretches that are looked through for one that takes in an instant.
const OVERLAPPING_STRETCHES: usize = 64;

/// Job, whether it is trouble, scheduled instant, and a serial number.
type RecordKey = (JobId, bool, Time, u64);

/// One job's share of the history.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Shelf {
    /// Of its plain records, and of its trouble.
    weights: [u64; 2],
    /// When its old records were last looked for.
    swept: Time,
    /// Records up to this instant may have been dropped.
    forgotten: Option<Time>,
    /// The stretch that the next skip may extend.
    stretch: Option<RecordKey>,
    #[serde(default)]
    team: Option<TeamName>,
}

/// When it is full, the job with the most history gives way, so an every-second job cannot push out a monthly one.
/// With teams, that job is sought in the team with the most. The jobs of no team count as one team.
/// Within a job, trouble may take four fifths before any of it is dropped.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    #[serde(deserialize_with = "collected")]
    records: OrdMap<RecordKey, Arc<Record>>,
    #[serde(deserialize_with = "collected")]
    shelves: OrdMap<JobId, Shelf>,
    #[serde(deserialize_with = "collected")]
    by_weight: OrdSet<(u64, JobId)>,
    weight: u64,
    serial: u64,
    /// The jobs of teams are ranked here, and not in `by_weight`.
    #[serde(default, deserialize_with = "collected")]
    team_ranks: OrdSet<(TeamName, u64, JobId)>,
    #[serde(default, deserialize_with = "collected")]
    team_weights: OrdMap<TeamName, u64>,
}

impl History {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The records of one job or of all, in no useful order.
    pub fn of(&self, job: Option<JobId>) -> impl Iterator<Item = (JobId, &Arc<Record>)> {
        let (first, last) = (job.unwrap_or(JobId(0)), job.unwrap_or(JobId(u64::MAX)));
        self.records
            .range((first, false, Time::MIN, 0)..=(last, true, Time::MAX, u64::MAX))
            .map(|(key, record)| (key.0, record))
    }

    /// A job's records that start in a range, oldest first.
    pub fn between(&self, job: JobId, range: RangeInclusive<Time>) -> Vec<&Arc<Record>> {
        let mut found: Vec<_> = [false, true]
            .into_iter()
            .flat_map(|trouble| self.shelf(job, trouble, &range))
            .collect();
        found.sort_by_key(|(key, _)| (key.2, key.3));
        found.into_iter().map(|(_, record)| record).collect()
    }

    /// A job's newest records that start at or before an instant, newest first.
    pub fn newest(&self, job: JobId, until: Time) -> impl Iterator<Item = &Arc<Record>> {
        let [mut plain, mut trouble] = [false, true].map(|trouble| {
            self.shelf(job, trouble, &(Time::MIN..=until))
                .rev()
                .peekable()
        });
        std::iter::from_fn(move || {
            let order = |entry: Option<&(&RecordKey, _)>| entry.map(|(key, _)| (key.2, key.3));
            let next = if order(plain.peek()) > order(trouble.peek()) {
                plain.next()
            } else {
                trouble.next()
            };
            next.map(|(_, record)| record)
        })
    }

    /// It is quicker than to look for them.
    pub(crate) fn has_troubles(&self, job: JobId) -> bool {
        self.shelves
            .get(&job)
            .is_some_and(|shelf| shelf.weights[1] > 0)
    }

    /// A job's records of trouble, those of its latest firings first.
    pub(crate) fn troubles(&self, job: JobId) -> impl Iterator<Item = &Arc<Record>> {
        self.shelf(job, true, &(Time::MIN..=Time::MAX))
            .rev()
            .map(|(_, record)| record)
    }

    /// The record of the schedule that starts last at or before an instant. A stretch may reach past it.
    pub(crate) fn covering(&self, job: JobId, at: Time) -> Option<&Arc<Record>> {
        self.newest(job, at)
            .find(|record| record.trigger == Trigger::Schedule)
    }

    /// The stretch of firings that began before an instant and takes it in. Those of a job that follows several may overlap.
    pub(crate) fn stretch_over(&self, job: JobId, at: Time) -> Option<&Arc<Record>> {
        let is_stretch = |record: &&Arc<Record>| record.scheduled < record.through;
        let mut latest = self
            .newest(job, at.just_before())
            .filter(is_stretch)
            .take(OVERLAPPING_STRETCHES);
        latest.find(|record| at <= record.through)
    }

    /// All that is on record of a firing, oldest first.
    pub(crate) fn of_firing(&self, job: JobId, at: Time) -> Vec<Arc<Record>> {
        let own = self.between(job, at..=at);
        let stretch = if own.is_empty() {
            self.stretch_over(job, at)
        } else {
            None
        };
        own.into_iter().chain(stretch).cloned().collect()
    }

    /// Records are numbered as they are added.
    pub(crate) fn last_serial(&self) -> u64 {
        self.serial
    }

    /// The number of this very record, if it is kept.
    pub(crate) fn serial_of(&self, job: JobId, record: &Record) -> Option<u64> {
        let mut of_firing = self.shelf(
            job,
            record.outcome.is_trouble(),
            &(record.scheduled..=record.scheduled),
        );
        of_firing
            .rfind(|(_, kept)| std::ptr::eq(&***kept, record))
            .map(|(key, _)| key.3)
    }

    /// Those with a higher number, in order.
    pub(crate) fn added_after(&self, serial: u64) -> Vec<(u64, JobId, &Arc<Record>)> {
        let later = self.records.iter().filter(|(key, _)| key.3 > serial);
        let mut later = Vec::from_iter(later.map(|(key, record)| (key.3, key.0, record)));
        later.sort_unstable_by_key(|(serial, ..)| *serial);
        later
    }

    pub fn forgotten(&self, job: JobId) -> Option<Time> {
        self.shelves.get(&job)?.forgotten
    }

    fn shelf<'a>(
        &'a self,
        job: JobId,
        trouble: bool,
        range: &RangeInclusive<Time>,
    ) -> impl DoubleEndedIterator<Item = (&'a RecordKey, &'a Arc<Record>)> + use<'a> {
        self.records
            .range((job, trouble, *range.start(), 0)..=(job, trouble, *range.end(), u64::MAX))
    }

    pub(crate) fn add(&mut self, job: JobId, record: Arc<Record>) {
        self.insert(job, record);
    }

    /// Adds firings that did not run and directly follow the firing `follows`. Returns whether they
    /// start a new stretch.
    pub(crate) fn add_stretch(&mut self, job: JobId, follows: Time, record: &Arc<Record>) -> bool {
        let last = self
            .shelves
            .get(&job)
            .and_then(|shelf| shelf.stretch)
            .and_then(|key| self.records.get_mut(&key));
        if let Some(last) = last.filter(|last| {
            last.through == follows
                && last.outcome == record.outcome
                && last.reason == record.reason
        }) {
            let last = Arc::make_mut(last);
            (last.through, last.ended) = (record.through, record.ended);
            return false;
        }

        let key = self.insert(job, record.clone());
        self.shelves.entry(job).or_default().stretch = Some(key);
        true
    }

    /// Takes out the record of a lost run, for its real result to replace.
    pub(crate) fn take_lost(
        &mut self,
        job: JobId,
        token: Token,
        node: Option<&NodeName>,
    ) -> Option<Arc<Record>> {
        self.remove(self.lost(job, token, node)?)
    }

    pub(crate) fn lost(
        &self,
        job: JobId,
        token: Token,
        node: Option<&NodeName>,
    ) -> Option<RecordKey> {
        let is_it = |record: &Record| {
            record.token == Some(token)
                && record.outcome == Outcome::Lost
                && node.is_none_or(|node| record.node.as_ref() == Some(node))
        };
        let mut trouble = self.shelf(job, true, &(Time::MIN..=Time::MAX));
        trouble
            .rfind(|(_, record)| is_it(record))
            .map(|(key, _)| *key)
    }

    pub(crate) fn forget(&mut self, job: JobId) {
        while let Some(key) = self.oldest(job, false).or(self.oldest(job, true)) {
            self.remove(key);
        }
        self.shelves.remove(&job);
    }

    fn insert(&mut self, job: JobId, record: Arc<Record>) -> RecordKey {
        self.serial += 1;
        let (key, now) = (
            (
                job,
                record.outcome.is_trouble(),
                record.scheduled,
                self.serial,
            ),
            record.ended,
        );
        let shelf = self.shelves.entry(job).or_default();
        let (before, sweeps) = (shelf.weight(), now.since(shelf.swept).as_secs() >= 3_600);
        shelf.weights[usize::from(key.1)] += record.weight();
        self.weight += record.weight();
        let (mut own, is_of_team) = (shelf.weights, shelf.team.is_some());

        // A job's last record of each kind outlives the age limit until the next arrives, so a
        // yearly job still shows its last run.
        if sweeps {
            shelf.swept = now;
            for trouble in [false, true] {
                let too_old = |history: &Self, key: &RecordKey| {
                    history.records[key].ended < now - limits::HISTORY_AGE
                };
                while let Some(key) = self.oldest(job, trouble).filter(|key| too_old(self, key)) {
                    own = self.evict(key);
                }
            }
        }
        self.records.insert(key, record);

        if is_of_team || !self.team_weights.is_empty() {
            self.rerank(job, before, own[0] + own[1]);
            self.make_room_among_teams();
            return key;
        }

        // Mostly the job itself gives way, and so ends at the rank that it had.
        while self.is_too_heavy() {
            let heavier = self
                .by_weight
                .get_max()
                .copied()
                .filter(|(weight, _)| *weight > own[0] + own[1]);
            let (id, [plain, trouble]) =
                heavier.map_or((job, own), |(_, id)| (id, self.shelves[&id].weights));
            let Some(oldest) = self.oldest(id, trouble > 4 * plain) else {
                break;
            };

            let left = self.evict(oldest);
            if id == job {
                own = left
            } else {
                self.rerank(id, plain + trouble, left[0] + left[1])
            }
        }
        self.rerank(job, before, own[0] + own[1]);
        key
    }

    fn is_too_heavy(&self) -> bool {
        self.weight > limits::HISTORY_BYTES + 2 * limits::RECORD_BYTES * self.shelves.len() as u64
    }

    fn make_room_among_teams(&mut self) {
        while self.is_too_heavy() {
            let of_no_team = self.weight - self.team_weights.values().sum::<u64>();
            let heaviest_team = self.team_weights.iter().max_by_key(|(_, weight)| **weight);
            let heaviest_job = match heaviest_team.filter(|(_, weight)| **weight >= of_no_team) {
                Some((team, _)) => self
                    .team_ranks
                    .get_prev(&(team.clone(), u64::MAX, JobId(u64::MAX)))
                    .map(|(.., job)| *job),
                None => self.by_weight.get_max().map(|(_, job)| *job),
            };
            let Some(job) = heaviest_job else { return };
            let [plain, trouble] = self.shelves[&job].weights;
            let Some(oldest) = self.oldest(job, trouble > 4 * plain) else {
                return;
            };
            let left = self.evict(oldest);
            self.rerank(job, plain + trouble, left[0] + left[1]);
        }
    }

    /// For a job that has no records yet.
    pub(crate) fn assign(&mut self, job: JobId, team: TeamName) {
        self.shelves.entry(job).or_default().team = Some(team);
    }

    fn oldest(&self, job: JobId, trouble: bool) -> Option<RecordKey> {
        self.shelf(job, trouble, &(Time::MIN..=Time::MAX))
            .next()
            .map(|(key, _)| *key)
    }

    /// Returns the weights that its shelf is left with. The caller brings the shelf's rank up to date.
    fn evict(&mut self, key: RecordKey) -> [u64; 2] {
        let (record, shelf) = self.take(key);
        if let Some(record) = record
            .filter(|record| record.trigger.is_scheduled() || record.trigger == Trigger::Chain)
        {
            shelf.forgotten = shelf.forgotten.max(Some(record.through));
        }
        shelf.weights
    }

    fn remove(&mut self, key: RecordKey) -> Option<Arc<Record>> {
        let (record, shelf) = self.take(key);
        let (record, left) = (record?, shelf.weight());
        self.rerank(key.0, left + record.weight(), left);
        Some(record)
    }

    fn take(&mut self, key: RecordKey) -> (Option<Arc<Record>>, &mut Shelf) {
        let (record, shelf) = (
            self.records.remove(&key),
            self.shelves.entry(key.0).or_default(),
        );
        let weight = record.as_ref().map_or(0, |record| record.weight());
        shelf.weights[usize::from(key.1)] -= weight;
        self.weight -= weight;
        (record, shelf)
    }

    fn rerank(&mut self, job: JobId, from: u64, to: u64) {
        if from == to {
            return;
        }
        let Some(team) = self.shelves.get(&job).and_then(|shelf| shelf.team.clone()) else {
            self.by_weight.remove(&(from, job));
            return self.by_weight.extend((to > 0).then_some((to, job)));
        };

        self.team_ranks.remove(&(team.clone(), from, job));
        self.team_ranks
            .extend((to > 0).then(|| (team.clone(), to, job)));
        let weight = self.team_weights.remove(&team).unwrap_or(0) + to - from;
        self.team_weights
            .extend((weight > 0).then_some((team, weight)));
    }
}

impl Shelf {
    fn weight(&self) -> u64 {
        self.weights[0] + self.weights[1]
    }
}
