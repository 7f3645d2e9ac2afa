//! A state with three nodes, driven one request at a time.

use std::time::Duration;

use onecron_core::{Event, State, Time, model::*, request::*};
use onecron_schedule::{FileKind, NoHost, sections};

/// A full hour.
pub const START: i64 = 1_800_000_000;

pub fn at(second: i64) -> Time {
    Time::from_secs(START + second)
}

pub fn change(name: &str, text: &str, origin: Origin) -> FileChange {
    let file = sections(text).unwrap()[0]
        .parse(name, FileKind::User, &NoHost)
        .unwrap();
    FileChange {
        name: name.into(),
        file: Some(file),
        origin,
    }
}

pub struct Rig {
    pub state: State,
    pub now: Time,
    pub events: Vec<Event>,
    /// Each node's lease and last batch number.
    pub leases: [(LeaseId, u64); 3],
    /// The id of each node's data directory.
    pub stores: [u64; 3],
}

impl Rig {
    pub fn new(jobs: &str) -> Self {
        let mut rig = Self {
            state: State::default(),
            now: at(0),
            events: Vec::new(),
            leases: Default::default(),
            stores: [0, 1, 2],
        };
        (0..3).for_each(|node| drop(rig.open(node, 1, 0, &[])));
        rig.set_jobs(jobs);
        rig
    }

    pub fn apply(&mut self, request: Request) -> Response {
        self.state.apply(self.now, &request, &mut self.events)
    }

    pub fn open(&mut self, node: usize, start: u64, lease: u64, held: &[Token]) -> Response {
        let applicant = Applicant::Node {
            name: format!("n{node}").parse().unwrap(),
            epoch: Epoch {
                store: self.stores[node],
                start,
                lease,
                process: start,
            },
            profile: Profile {
                tags: Default::default(),
                zone: None,
                weight: 1,
                max_running: 256,
            },
            settings: Settings {
                timezone: "UTC".into(),
                dry_run: false,
            },
            format: onecron_core::FORMAT,
            authorities: Vec::new(),
        };

        let response = self.apply(Request::Open(Open {
            held: held.to_vec(),
            ..Open::new(applicant, Duration::from_secs(10))
        }));
        if let Response::Opened { lease, .. } = response {
            self.leases[node] = (lease, 0);
        }
        response
    }

    pub fn act(&mut self, action: Action) -> Result<Effect, Denial> {
        let Response::Operated(result) = self.apply(Request::Operate(SignedAction {
            input: None,
            id: self.state.revision(),
            by: "me".into(),
            action,
        })) else {
            panic!()
        };
        result
    }

    pub fn set_jobs(&mut self, text: &str) {
        self.act(Action::SetFiles(vec![change(
            "jobs",
            text,
            Origin::Operator,
        )]))
        .unwrap();
    }

    pub fn batch(&mut self, node: usize, commands: Vec<Command>) -> Request {
        self.leases[node].1 += 1;
        Request::Batch(Batch {
            lease: self.leases[node].0,
            number: self.leases[node].1,
            heard: 0,
            commands,
        })
    }

    pub fn replies(&mut self, batch: Request) -> Vec<Reply> {
        match self.apply(batch) {
            Response::Replies { replies, .. } => replies,
            other => panic!("{other:?}"),
        }
    }

    pub fn send(&mut self, node: usize, command: Command) -> Reply {
        let batch = self.batch(node, vec![command]);
        self.replies(batch).remove(0)
    }

    pub fn id(&self, job: &str) -> JobId {
        self.state.find_job(job).unwrap()
    }

    /// A claim of the first job, as a node would make it from the state as it is now.
    pub fn claim(&self, second: i64) -> Command {
        let (id, job, _) = self.state.jobs().next().unwrap();
        let firing = AtFence {
            job: id,
            version: job.version,
            follows: job.fence,
            at: at(second),
        };

        let terms = Terms {
            good_until: at(second + 60),
            next_firing: Some(at(second + 100)),
            pick: Pick::default(),
        };
        Command::Fire {
            firing,
            wall: None,
            due: at(second),
            terms,
            wait: false,
        }
    }

    /// Moves time to a firing, and has a node claim it.
    pub fn grant(&mut self, node: usize, second: i64) -> Token {
        self.now = at(second);
        match self.send(node, self.claim(second)) {
            Reply::Granted(grant) => grant.token,
            other => panic!("{other:?}"),
        }
    }

    pub fn finish(&mut self, node: usize, token: Token, outcome: Outcome) {
        let job = self
            .state
            .runs()
            .get(&token)
            .map_or_else(|| self.state.jobs().next().unwrap().0, |run| run.task.job);
        self.send(
            node,
            Command::Finish {
                job,
                token,
                ending: Box::new(Ending::new(outcome, None)),
            },
        );
    }

    /// A job's outcomes, oldest first.
    pub fn outcomes(&self, job: &str) -> Vec<Outcome> {
        self.state
            .history()
            .between(self.id(job), Time::MIN..=Time::MAX)
            .iter()
            .map(|record| record.outcome)
            .collect()
    }
}
