//! One run: where and when it started, and how it ended.

use std::time::Duration;

use onecron_schedule::Missed;

use super::Story;
use crate::{
    limits,
    model::{Outcome, Part, PickRule, Record, Trigger, Wait},
    span,
};

impl Story<'_> {
    pub(super) fn record(&mut self, record: &Record, among_parts: bool) {
        let mut subject = if record.part == Part::Whole {
            "It".to_owned()
        } else {
            capitalised(&record.part.to_string())
        };

        if record.attempt > 1 {
            let of = if record.part == Part::Whole {
                String::new()
            } else {
                format!(" at {}", record.part)
            };
            subject = format!("Attempt {}{of}", record.attempt);
        }

        let asked_for = match &record.trigger {
            Trigger::Backfill { by, .. } => Some(format!("{by} backfilled this firing.")),
            Trigger::Rerun { by, .. } => Some(format!("{by} reran this firing.")),
            _ => None,
        };
        if let Some(line) = asked_for {
            let is_said = among_parts && self.lines.contains(&line);
            if record.attempt == 1 && !is_said {
                self.say(line);
            }
        }

        let (Some(node), Some(token), Some(started)) = (&record.node, record.token, record.started)
        else {
            if let Some(reason) = record
                .reason
                .as_ref()
                .filter(|_| record.through == record.scheduled)
            {
                return self.say(format!("{subject} was {}: {reason}.", record.outcome));
            }
            return self.say(format!("{subject} did not run: {}", self.unrun(record)));
        };

        let on_schedule = record.trigger == Trigger::Schedule
            && record.attempt == 1
            && record.part == Part::Whole;
        let late = started.since(self.due(record.scheduled));
        let when = if on_schedule {
            format!("{} after its time", span(late))
        } else {
            format!("at {}", self.time(started))
        };

        let took = span(record.ended.since(started));
        let code = record
            .exit_code
            .filter(|code| *code != 0)
            .map(|code| format!(" with exit code {code}"))
            .unwrap_or_default();
        let end = match record.outcome {
            Outcome::Running => format!("has been running for {took}"),
            Outcome::Unreachable => "is unreachable".into(),
            Outcome::Lost | Outcome::Missed => format!("was {}", record.outcome),
            Outcome::Killed if record.known_end().is_none() => "was given up".into(),
            Outcome::Killed => format!("was killed after {took}"),
            Outcome::TimedOut => format!("timed out after {took}"),
            outcome => format!("{outcome}{code} after {took}"),
        };

        let reason = record
            .reason
            .as_ref()
            .map(|reason| format!(": {reason}"))
            .unwrap_or_default();
        self.say(format!(
            "{subject} started on {node} {when}, as run {token}, and {end}{reason}."
        ));
        if let Some(run) = self
            .view
            .state
            .runs
            .get(&token)
            .filter(|run| run.lease.is_none())
        {
            self.say(format!(
                "It may still be going, so it keeps the lock until {}. If {node} is dead, `onecron locks release --force {}` frees it.",
                self.time(run.stop_by),
                self.job.name
            ));
        }

        let warn_after = self
            .spec
            .as_ref()
            .and_then(|spec| spec.options().warn_after);
        if let Some(longest) = warn_after.filter(|longest| {
            record.outcome != Outcome::Lost && record.ended.since(started) > *longest
        }) {
            self.say(format!(
                "That is longer than its warn-after of {}.",
                span(longest)
            ));
        }

        if !among_parts {
            self.place(record, node);
        }
        match record.pick.waited {
            Some(Wait::ForRoom) => self.say(format!(
                "It waited for a free slot, since {node} was at its --max-running."
            )),
            Some(Wait::ForGroup) => self.say(
                if self
                    .spec
                    .as_ref()
                    .is_some_and(|spec| spec.options().group.is_none())
                {
                    "It waited because its team was at its --max-running."
                } else {
                    "It waited for a slot of its group."
                }
                .into(),
            ),
            None => {}
        }
        if on_schedule && late > Duration::from_secs(1) {
            self.lateness(record, late);
        }

        if let Some(tail) = &record.tail {
            self.say("Its output ended with:".into());
            let lines: Vec<_> = tail.lines().collect();
            self.lines.extend(
                lines[lines.len().saturating_sub(5)..]
                    .iter()
                    .map(|line| format!("  | {line}")),
            );
        }
    }

    /// Why the run went to its node.
    fn place(&mut self, record: &Record, node: &str) {
        let pick = &record.pick;
        let first = pick.instead_of.as_deref().unwrap_or(node);
        let because = match pick.rule {
            _ if pick.among == 1 => format!("{first} was the only eligible node"),
            PickRule::RoundRobin => format!("It was {first}'s turn (round-robin)"),
            PickRule::Weighted => format!("It was {first}'s turn by weight (weighted)"),
            PickRule::Random => format!("The draw fell on {first} (random)"),
            PickRule::ResponseTime => {
                format!(
                    "{first} was picked by how fast the job has lately run on each node (response-time)"
                )
            }
            PickRule::LeastBusy => format!("{first} had the fewest runs (least-busy)"),
            PickRule::Hash => format!("Its key belongs to {first} on the ring (hash)"),
            PickRule::Prefer => format!("{first} was the most preferred node available (prefer)"),
        };

        let demoted = match pick.demoted {
            0 => String::new(),
            count => format!(
                "; {count} of {} nodes came last for being full, failing or in another zone",
                pick.among
            ),
        };

        let takeover = pick
            .instead_of
            .as_ref()
            .map(|first| format!(" {first} did not claim it in time, so {node} took over."));
        self.say(format!(
            "{because}{demoted}.{}",
            takeover.unwrap_or_default()
        ));
    }

    fn lateness(&mut self, record: &Record, late: Duration) {
        let earlier = self
            .view
            .state
            .history
            .newest(self.id, record.scheduled.just_before())
            .find(|other| other.token.is_some());
        if let Some(Record {
            token: Some(token),
            node: Some(node),
            ..
        }) = earlier
            .map(|other| &**other)
            .filter(|other| other.ended > self.due(record.scheduled))
        {
            self.say(format!(
                "It waited for run {token} on {node} to free the lock."
            ));
        }

        if late <= limits::JUST_LATE {
            return;
        }

        match self.spec.as_ref().map(|spec| spec.options().missed) {
            Some(Missed::All) => {
                self.say("It was caught up on: missed=all runs every late firing, in order.".into())
            }
            Some(Missed::Latest) => self.say(
                "It was caught up on: missed=latest runs the latest late firing, once.".into(),
            ),
            _ => {}
        }
    }
}

fn capitalised(text: &str) -> String {
    let mut chars = text.chars();
    chars
        .next()
        .map(|first| first.to_uppercase().chain(chars).collect())
        .unwrap_or_default()
}
