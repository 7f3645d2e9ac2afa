//! A model of Raft: one log and one list of members, which a leader with a majority may add to.

use onecron_core::{
    Event, State, Time,
    deadlines::Deadlines,
    membership::Roster,
    model::{JobId, Token},
    request::*,
    stored,
};

use crate::env::{Env, Message, START};

#[derive(Default)]
pub struct Cluster {
    pub roster: Roster,
    /// The index of its machine.
    pub leader: Option<usize>,
    pub deadlines: Deadlines,
    pub state: State,
    pub events: Vec<Event>,
    /// What the log is applied to, and for each entry its term and stamp.
    first_state: State,
    log: Vec<(u64, Time, Request)>,
}

impl Cluster {
    pub fn new(roster: Roster, state: State) -> Self {
        Self {
            roster,
            first_state: state.clone(),
            state,
            ..Self::default()
        }
    }

    pub fn commit(&mut self, env: &mut Env, stamp: Time, request: Request) -> Response {
        let seen = self.events.len();
        self.state.enter_reign(self.roster.term);
        let response = self.state.apply(stamp, &request, &mut self.events);

        env.tell(format_args!("  {stamp:?} {request:?} => {response:?}"));
        env.judge
            .observe(env.now, &request, &self.state, &self.events[seen..]);
        self.log.push((self.roster.term, stamp, request));
        response
    }

    pub fn operate(
        &mut self,
        env: &mut Env,
        stamp: Time,
        action: Action,
    ) -> Result<Effect, Denial> {
        let signed = SignedAction {
            input: None,
            id: env.random.u64(..),
            by: "me".into(),
            action,
        };
        match self.commit(env, stamp, Request::Operate(signed)) {
            Response::Operated(result) => result,
            other => panic!("{other:?}"),
        }
    }

    /// As a node answers one. `None` stands for "try again".
    pub fn heartbeat(
        &mut self,
        env: &mut Env,
        stamp: Time,
        job: JobId,
        token: Token,
        sent: Time,
    ) -> Option<Message> {
        if self
            .state
            .detached_run(job, token)
            .is_some_and(|run| run.lease.is_none())
        {
            self.commit(env, stamp, Request::Reattach(token));
        }
        let Some(run) = self.state.detached_run(job, token) else {
            return Some(Message::Beat {
                token,
                safe_until: None,
                stop: true,
            });
        };

        let goes_on = self.deadlines.renew(
            self.roster.term,
            run.lease?,
            &self.state,
            env.now.since(START),
        )?;
        let safe_until = Some(sent + run.safe_until(stamp).since(stamp));
        goes_on.then_some(Message::Beat {
            token,
            safe_until,
            stop: run.stop.is_some(),
        })
    }

    /// A replica that is stored and read again halfway through the log ends up the same.
    pub fn check_replay(&self) {
        let mut replica = self.first_state.clone();
        for (index, (term, stamp, request)) in self.log.iter().enumerate() {
            if index == self.log.len() / 2 {
                replica = stored::decode(&stored::encode(&replica)).unwrap();
            }
            replica.enter_reign(*term);
            replica.apply(*stamp, request, &mut Vec::new());
        }
        assert!(replica == self.state, "diverged: a replica differs");
    }
}
