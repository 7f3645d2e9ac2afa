//! Prints the backup of a cluster that has run 500 jobs for the last 30 days, of which nine are failing.
//!
//! The real scheduler and state machine make it, on a clock that jumps ahead. Restore it to try the dashboard.

mod jobs;

use std::{collections::BTreeMap, io::Write, time::Duration};

use onecron_core::{
    Event, FORMAT, NodeName, State, Time,
    model::*,
    request::*,
    scheduler::{Host, Scheduler},
    stored::backup,
};
use onecron_schedule::{FileKind, JobSpec, NoHost, Zone, sections};

const ZONE: &str = "Europe/Berlin";
const DAY: Duration = Duration::from_hours(24);

struct Node {
    scheduler: Scheduler,
    lease: LeaseId,
    batches: u64,
}

struct Going {
    node: usize,
    job: JobId,
    started: Time,
    ends: Time,
    ending: Ending,
}

#[derive(Default)]
struct Runs(BTreeMap<Token, Going>);

impl Host for Runs {
    fn cannot_run(&self, _: &JobSpec) -> Option<String> {
        None
    }

    fn going_since(&self, token: Token) -> Option<Time> {
        self.0.get(&token).map(|run| run.started)
    }
}

#[derive(Default)]
struct Month {
    state: State,
    now: Time,
    today: Time,
    events: Vec<Event>,
    nodes: Vec<Node>,
    runs: Runs,
}

impl Month {
    fn apply(&mut self, request: Request) -> Response {
        self.state.apply(self.now, &request, &mut self.events)
    }

    fn add_node(&mut self, number: u64) {
        let name: NodeName = format!("n{number}").parse().unwrap();
        let applicant = Applicant::Node {
            name: name.clone(),
            epoch: Epoch {
                store: number,
                start: 1,
                lease: 0,
                process: 1,
            },
            profile: Profile::default(),
            settings: Settings {
                timezone: ZONE.into(),
                dry_run: false,
            },
            format: FORMAT,
            authorities: Vec::new(),
        };
        let Response::Opened { lease, .. } =
            self.apply(Request::Open(Open::new(applicant, Duration::from_secs(10))))
        else {
            panic!("{name} was refused");
        };
        self.nodes.push(Node {
            scheduler: Scheduler::new(name),
            lease,
            batches: 0,
        });
    }

    fn act(&mut self, by: &str, action: Action) {
        let signed = SignedAction {
            id: self.state.revision(),
            by: by.into(),
            action,
            input: None,
        };
        let response = self.apply(Request::Operate(signed));
        assert!(
            matches!(response, Response::Operated(Ok(_))),
            "{response:?}"
        );
    }

    fn deploy(&mut self, name: &str, text: &str, message: &str) {
        let file = sections(text).unwrap()[0]
            .parse(name, FileKind::User, &NoHost)
            .unwrap();
        let changes = vec![FileChange {
            name: name.into(),
            file: Some(file),
            origin: Origin::Operator,
        }];
        self.act(
            "token deploy (ci)",
            Action::Revise {
                changes,
                message: Some(message.into()),
            },
        );
    }

    fn send(&mut self, node: usize, command: Command) -> Reply {
        self.nodes[node].batches += 1;
        let Node { lease, batches, .. } = self.nodes[node];
        let batch = Batch {
            lease,
            number: batches,
            heard: 0,
            commands: vec![command],
        };
        match self.apply(Request::Batch(batch)) {
            Response::Replies { mut replies, .. } => replies.remove(0),
            other => panic!("{other:?}"),
        }
    }

    fn finish_runs_up_to(&mut self, time: Time) {
        for (token, run) in Vec::from_iter(self.runs.0.extract_if(.., |_, run| run.ends <= time)) {
            let ending = Ending {
                going: Some((run.started, self.now)),
                ..run.ending
            };
            self.send(
                run.node,
                Command::Finish {
                    job: run.job,
                    token,
                    ending: ending.into(),
                },
            );
        }
    }

    fn claim_what_is_due(&mut self, node: usize) {
        for event in std::mem::take(&mut self.events) {
            self.nodes
                .iter_mut()
                .for_each(|node| node.scheduler.notice(&self.state, &event));
        }
        for order in self.nodes[node]
            .scheduler
            .poll(&self.state, self.now, &self.runs)
        {
            let reply = self.send(node, order.command);
            let is_refused = matches!(reply, Reply::Refused(_));
            self.nodes[node].scheduler.answered(
                order.key,
                self.state.revision(),
                is_refused,
                self.now,
            );

            if let (Reply::Granted(grant), Some(claim)) = (reply, order.claim) {
                let (took, ending) = jobs::run_of(&claim.name, claim.task.scheduled, self.today);
                let going = Going {
                    node,
                    job: claim.task.job,
                    started: self.now,
                    ends: self.now + took,
                    ending,
                };
                self.runs.0.insert(grant.token, going);
            }
        }
    }

    fn run_until(&mut self, end: Time) {
        while self.now < end {
            let revision = self.state.revision();
            self.finish_runs_up_to(self.now);
            (0..self.nodes.len()).for_each(|node| self.claim_what_is_due(node));

            let wakes = self.nodes.iter().map(|node| node.scheduler.next_wake());
            let next = wakes
                .chain(self.runs.0.values().map(|run| run.ends))
                .fold(end, Time::min);
            self.now = self.now + Duration::from_millis(2);
            if self.state.revision() == revision {
                self.now = self.now.max(next);
            }
        }
    }
}

fn main() -> std::io::Result<()> {
    let today = Time::from_secs(onecron_tests::now() as i64);
    let mut month = Month {
        now: today - 30 * DAY,
        today,
        ..Month::default()
    };
    (1..=3).for_each(|number| month.add_node(number));

    for name in jobs::TEAMS {
        let team = Team {
            name: name.into(),
            users: vec![onecron_tests::plain_user()],
            env_dirs: Vec::new(),
            tags: Vec::new(),
            notify: Vec::new(),
            max_jobs: 10_000,
            max_running: None,
        };
        month.act(
            "root@n1",
            Action::SetTeam {
                team,
                may_replace: false,
            },
        );
    }

    let wall = today.secs() + Zone::named(ZONE).unwrap().offset_at(today.secs());
    let files = jobs::files((wall / 3_600 % 24) as u32);
    for (name, text) in &files {
        month.deploy(name, text, "Move the jobs from cron");
    }
    assert_eq!(month.state.jobs().count(), jobs::ALL);

    for (days_ago, file, command, flag, message) in [
        (
            19,
            "shop/jobs.cron",
            "import-catalogue",
            "--strict",
            "Stop at the first bad row",
        ),
        (
            8,
            "ops.cron",
            "backup-orders-db",
            "--keep 60",
            "Keep backups for 60 days",
        ),
        (
            1,
            "billing/jobs.cron",
            "send-invoices",
            "--relay mail-2",
            "Send invoices through the new relay",
        ),
    ] {
        month.run_until(today - days_ago * DAY + Duration::from_hours(5));
        let text = files[file].replace(&format!("bin/{command}"), &format!("bin/{command} {flag}"));
        month.deploy(file, &text, message);
    }

    month.run_until(today);
    month.finish_runs_up_to(Time::MAX);
    std::io::stdout().write_all(&backup::encode(&month.state))
}
