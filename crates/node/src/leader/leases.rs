//! When each lease ends, as the leader counts it. Kept in memory only.

use std::collections::BTreeMap;

use onecron_client::{Error, Uptime, api::Renewal};
use onecron_core::model::LeaseId;
use parking_lot::{Mutex, MutexGuard};

use crate::replica::Replica;

#[derive(Clone, Copy)]
enum Deadline {
    At(Uptime),
    /// Its end has been proposed and may commit at any time, so it is never renewed again.
    Ending,
}

#[derive(Default)]
struct Table {
    term: u64,
    leases: BTreeMap<LeaseId, Deadline>,
}

#[derive(Default)]
pub struct Deadlines(Mutex<Table>);

impl Deadlines {
    /// A new term starts empty: another leader may have renewed any lease, so each gets a full one.
    fn of_term(&self, term: u64) -> Option<MutexGuard<'_, Table>> {
        let mut table = self.0.lock();
        if term > table.term {
            *table = Table { term, leases: BTreeMap::new() };
        }
        (term == table.term).then_some(table)
    }

    /// Leadership in `term` must just have been confirmed.
    pub fn renew(&self, term: u64, id: LeaseId, replica: &Replica) -> Result<Renewal, Error> {
        let mut table = self.of_term(term).ok_or_else(|| Error::unavailable("the term has ended"))?;
        // Read under the lock: an ended lease is gone from the state before it is gone from the table.
        let state = replica.state();
        match (state.leases().get(&id), table.leases.get(&id)) {
            (None, _) | (_, Some(Deadline::Ending)) => Ok(Renewal::Ended),
            (Some(lease), _) => {
                table.leases.insert(id, Deadline::At(Uptime::now() + lease.term));
                Ok(Renewal::Renewed(state.locks_of(id)))
            }
        }
    }

    /// The leases whose end must be proposed.
    pub fn overdue(&self, term: u64, replica: &Replica) -> Vec<LeaseId> {
        let Some(mut table) = self.of_term(term) else { return Vec::new() };
        let (now, state) = (Uptime::now(), replica.state());
        table.leases.retain(|id, _| state.leases().contains_key(id));
        let mut overdue = Vec::new();
        for (id, lease) in state.leases() {
            let deadline = table.leases.entry(*id).or_insert(Deadline::At(now + lease.term));
            if !matches!(deadline, Deadline::At(at) if *at > now) {
                *deadline = Deadline::Ending;
                overdue.push(*id);
            }
        }
        overdue
    }

    /// Gives every lease a full term, after a time in which nobody could renew.
    pub fn extend_all(&self) {
        self.0.lock().leases.retain(|_, deadline| matches!(deadline, Deadline::Ending));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use onecron_core::{
        State, Time,
        request::{Applicant, Open, Request, Response},
    };

    use super::*;

    #[test]
    fn a_lease_whose_end_was_proposed_is_not_renewed_in_that_term() {
        let mut state = State::default();
        let open = Open {
            applicant: Applicant::Client { label: "c".into() },
            term: Duration::from_secs(9),
            held: Vec::new(),
        };
        let Response::Opened { lease, .. } =
            state.apply(Time::default(), &Request::Open(open), &mut Vec::new())
        else {
            panic!()
        };
        let (deadlines, replica) = (Deadlines::default(), Replica::default());
        replica.publish(&state, Vec::new());
        assert_eq!(deadlines.overdue(1, &replica), []);

        deadlines.0.lock().leases.insert(lease, Deadline::At(Uptime::default()));
        assert_eq!(deadlines.overdue(1, &replica), [lease]);
        deadlines.extend_all();
        assert_eq!(deadlines.renew(1, lease, &replica), Ok(Renewal::Ended));
        assert_eq!(deadlines.renew(2, lease, &replica), Ok(Renewal::Renewed(Vec::new())));
        assert!(deadlines.renew(1, lease, &replica).is_err());
    }
}
