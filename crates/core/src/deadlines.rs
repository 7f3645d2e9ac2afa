//! When each lease ends, as the leader counts it. Kept in memory only, on the leader's monotonic clock.

use std::{collections::BTreeMap, time::Duration};

use crate::{State, model::LeaseId};

#[derive(Clone, Copy)]
enum Deadline {
    At(Duration),
    /// Its end has been proposed and may commit at any time, so it is never renewed again.
    Ending,
}

#[derive(Default)]
pub struct Deadlines {
    term: u64,
    leases: BTreeMap<LeaseId, Deadline>,
}

impl Deadlines {
    /// A new term starts empty: another leader may have renewed any lease, so each gets a full one.
    fn enter(&mut self, term: u64) -> bool {
        if term > self.term {
            *self = Self {
                term,
                leases: BTreeMap::new(),
            };
        }
        term == self.term
    }

    /// Whether the lease goes on, or `None` if the term is over. Leadership must just have been confirmed.
    pub fn renew(&mut self, term: u64, id: LeaseId, state: &State, now: Duration) -> Option<bool> {
        self.enter(term)
            .then(|| match (state.leases.get(&id), self.leases.get(&id)) {
                (None, _) | (_, Some(Deadline::Ending)) => false,
                (Some(lease), _) => {
                    self.leases.insert(id, Deadline::At(now + lease.term));
                    true
                }
            })
    }

    /// The leases whose end must be proposed.
    pub fn overdue(&mut self, term: u64, state: &State, now: Duration) -> Vec<LeaseId> {
        if !self.enter(term) {
            return Vec::new();
        }
        self.leases.retain(|id, _| state.leases.contains_key(id));
        let mut overdue = Vec::new();
        for (id, lease) in &state.leases {
            let deadline = self
                .leases
                .entry(*id)
                .or_insert(Deadline::At(now + lease.term));
            if !matches!(deadline, Deadline::At(at) if *at > now) {
                *deadline = Deadline::Ending;
                overdue.push(*id);
            }
        }
        overdue
    }

    /// Gives every lease a full term, after a time in which nobody could renew.
    pub fn extend_all(&mut self) {
        self.leases
            .retain(|_, deadline| matches!(deadline, Deadline::Ending));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Time,
        request::{Applicant, Open, Request, Response},
    };

    #[test]
    fn a_lease_whose_end_was_proposed_is_not_renewed_in_that_term() {
        let (mut state, mut deadlines, at) =
            (State::default(), Deadlines::default(), Duration::from_secs);
        let open = Open::new(Applicant::Client { label: "c".into() }, at(9));
        let Response::Opened { lease, .. } =
            state.apply(Time::default(), &Request::Open(open), &mut Vec::new())
        else {
            panic!()
        };
        assert_eq!(deadlines.overdue(1, &state, at(0)), []);
        assert_eq!(deadlines.overdue(1, &state, at(9)), [lease]);
        deadlines.extend_all();
        assert_eq!(deadlines.renew(1, lease, &state, at(9)), Some(false));
        assert_eq!(deadlines.renew(2, lease, &state, at(9)), Some(true));
        assert_eq!(deadlines.renew(1, lease, &state, at(9)), None);
    }
}
