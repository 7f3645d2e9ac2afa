//! What is fuzzed. Nothing may panic, and what is accepted must be usable.
//!
//! Each target returns whether it accepted its input, and has seeds that it accepts.

use std::{
    pin::pin,
    sync::{Arc, LazyLock},
    task::{Context, Poll, Waker},
    time::Duration,
};

use onecron_core::{
    State, Time,
    model::*,
    request::*,
    scheduler::*,
    stored::{self, backup, journal, seal},
    view::View,
};
use onecron_link::wire::Frames;
use onecron_protocol::{
    codec,
    operation::{Call, ProgramJob, Submit},
};
use onecron_schedule::{
    CronFile, FileKind, NoHost, Schedule, Zone, advise, check_links, decode, parse_env_file,
    sections,
};

const NOW: Time = Time::from_secs(1_800_000_000);

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]) -> bool,
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 6] = [
    Target {
        name: "expressions",
        run: expression,
        seeds: || EXPRESSIONS.map(Into::into).into(),
    },
    Target {
        name: "cron-files",
        run: cron_file,
        seeds: || CRON_FILES.map(Into::into).into(),
    },
    Target {
        name: "frames",
        run: frame,
        seeds: frames,
    },
    Target {
        name: "journal",
        run: journal_file,
        seeds: journals,
    },
    Target {
        name: "backups",
        run: backup_file,
        seeds: backups,
    },
    Target {
        name: "requests",
        run: requests,
        seeds: || {
            vec![
                codec::encode(&AT_WORK.1),
                codec::encode(&operators_requests()),
            ]
        },
    },
];

const EXPRESSIONS: [&str; 6] = [
    "*/15 2-4,6 1 jan-mar fri-sun",
    "0 10 14 L-3 * ?",
    "0 0 9 15W * ? 2030-2040/2",
    "0~30 1 * * 5L",
    "0 0 2 ? * FRI#2",
    "@every 1h30m",
];

fn expression(input: &[u8]) -> bool {
    static ZONE: LazyLock<Zone> = LazyLock::new(|| Zone::named("Australia/Lord_Howe").unwrap());
    let Ok(schedule) = String::from_utf8_lossy(input).parse::<Schedule>() else {
        return false;
    };

    let firings = schedule
        .firings(&ZONE, NOW.secs())
        .take(3)
        .map(|firing| firing.at);
    let times = Vec::from_iter([NOW.secs()].into_iter().chain(firings));
    assert!(times.is_sorted_by(|a, b| a < b) && !schedule.in_words().is_empty());
    true
}

const CRON_FILES: [&str; 5] = [
    "# onecron calendar: c 2027-01-15..2027-01-18\n# onecron: holidays=c on-holiday=after\n0 9 15,LW * * h\nCRON_TZ=Europe/Berlin\nA = \"b c\"\n# onecron defaults: timeout=1h\n# onecron: name=a retries=2 tags=role=db group=g:2\n0~9 2 * * * a \\%F % b\n",
    "# onecron file: system\n# onecron: each=\"x \\\"$Y\\\"\" placement=prefer:n1,n2 jitter=5s\n0 10 14 * * ? root ls\n@reboot root x",
    "# onecron: name=a type=http header=\"A: $B\" body={} ping=https://c.example\n@daily POST http://a.example/x,http://b.example\n# onecron: after=a shards=3\n@after b\n",
    "export A='b'\nC=\"d\"\n",
    "# onecron: name=a params=A,B=c env-file=/e notify=${N}\n@manual a\n# onecron: name=b\n@at 2027-03-01T03:00 b\n# onecron: name=c\n@daily c\n@delay 5m d\n# onecron: after=b,c when=always\n@after e\n",
];

fn parse(name: &str, input: &[u8]) -> Vec<Arc<CronFile>> {
    let text = decode(input).unwrap_or_default();
    let parsed = sections(&text)
        .into_iter()
        .flatten()
        .map(|section| section.parse(name, FileKind::User, &NoHost));
    parsed.flatten().collect()
}

fn cron_file(input: &[u8]) -> bool {
    let files = parse("f", input);
    drop(check_links(&files));
    for file in &files {
        for job in file.jobs() {
            drop((
                job.script(),
                job.env(),
                job.options().shown(),
                advise(&job, &NoHost),
            ));
            Schedule::of_stored(job.expression())
                .unwrap()
                .firings(&Zone::utc(), NOW.secs())
                .next();
        }
        assert_eq!(
            codec::decode::<CronFile>(&codec::encode(file)).unwrap(),
            **file
        );
    }
    parse_env_file(input).is_ok() || !files.is_empty()
}

struct Anywhere;

impl Host for Anywhere {
    fn cannot_run(&self, _: &onecron_schedule::JobSpec) -> Option<String> {
        None
    }

    fn going_since(&self, _: Token) -> Option<Time> {
        Some(NOW)
    }
}

/// A state with a program in it, and the requests that would take it through two seconds of work.
fn program_at_work() -> (State, Vec<Request>) {
    let job = |(name, options): (&str, &str)| ProgramJob {
        name: name.into(),
        schedule: "* * * * * *".into(),
        options: options.into(),
        timezone: String::new(),
    };

    let jobs = [
        ("a", "retries=2 backoff=1ms placement=response-time"),
        ("b", "shards=2"),
        ("c", "each=x overlap=replace"),
    ];
    let file = CronFile::of_program("p", &jobs.map(job)).unwrap();
    let serves = file.plan().serves().into();
    let applicant = Applicant::Program {
        name: "app:p/1".parse().unwrap(),
        epoch: Epoch::default(),
        profile: Profile::default(),
        serves,
    };

    let (mut state, mut requests) = (
        State::default(),
        vec![Request::Open(Open::new(applicant, Duration::from_secs(9)))],
    );
    let action = Action::SetFiles(vec![FileChange {
        name: file.name.clone(),
        file: Some(file),
        origin: Origin::Operator,
    }]);
    let earlier = NOW - Duration::from_secs(5);
    state.apply(earlier, &requests[0], &mut Vec::new());
    state.apply(
        earlier,
        &Request::Operate(SignedAction {
            input: None,
            id: 1,
            by: "me".into(),
            action,
        }),
        &mut Vec::new(),
    );
    state.apply(earlier, &node_opens(), &mut Vec::new());
    let start = state.clone();
    for number in 1..6 {
        let finish = |(token, run): (&Token, &std::sync::Arc<Run>)| {
            let outcome = if token.0.is_multiple_of(2) {
                Outcome::Succeeded
            } else {
                Outcome::Failed
            };
            let ending = Ending {
                going: Some((earlier, NOW)),
                items: vec!["i".into()],
                ..Ending::new(outcome, None)
            }
            .into();
            Command::Finish {
                job: run.task.job,
                token: *token,
                ending,
            }
        };

        let lock = [
            Command::Acquire {
                name: "x".into(),
                min_interval: Some(Duration::from_secs(1)),
                ticket: Some(number),
                slots: 1,
                label: None,
            },
            Command::Release(Token(number)),
        ];
        let commands = state
            .runs()
            .iter()
            .map(finish)
            .chain(plan(&state))
            .chain(lock)
            .collect();
        requests.push(Request::Batch(Batch {
            lease: LeaseId(1),
            number,
            heard: 0,
            commands,
        }));
        state.apply(NOW, requests.last().unwrap(), &mut Vec::new());
    }
    (start, requests)
}

fn plan(state: &State) -> Vec<Command> {
    let mut scheduler = Scheduler::new("app:p/1".parse().unwrap());
    scheduler.reload_zones(state);
    scheduler
        .poll(state, NOW, &Anywhere)
        .into_iter()
        .map(|order| order.command)
        .collect()
}

fn look_at(state: &State) {
    let mut view = View::new(state, NOW);
    drop((
        view.status(),
        view.jobs(),
        view.runs(None, 100),
        view.locks_after("").count(),
        view.audit(Duration::from_secs(60)),
        plan(state),
    ));
    state
        .jobs()
        .for_each(|(id, ..)| drop((view.why(id, None), view.recent("app:p/a", 9))));
}

static AT_WORK: LazyLock<(State, Vec<Request>)> = LazyLock::new(program_at_work);

fn frames() -> Vec<Vec<u8>> {
    let frame = |request: &Request| {
        let request = match request.clone() {
            Request::Open(open) => LeaseRequest::Open(open),
            Request::Batch(batch) => LeaseRequest::Batch(batch),
            other => panic!("a client cannot send {other:?}"),
        };
        let body = codec::encode(&Call::of(&Submit { request }));
        [&(body.len() as u32 + 8).to_be_bytes()[..], &[0; 8], &body].concat()
    };
    AT_WORK.1.iter().map(frame).collect()
}

fn frame(input: &[u8]) -> bool {
    let mut frames = Frames::new(input);
    frames.limit(16 << 10);
    let Poll::Ready(Some((_, body))) =
        pin!(frames.next()).poll(&mut Context::from_waker(Waker::noop()))
    else {
        return false;
    };
    codec::decode::<Call>(&body)
        .and_then(|call| codec::decode::<Submit>(&call.request))
        .is_ok()
}

/// A table's number, a value's number in it, and the value.
type Puts = Vec<(u8, u64, Vec<u8>)>;

fn journals() -> Vec<Vec<u8>> {
    let puts: Puts = vec![(1, 7, stored::encode(&AT_WORK.1[1]))];
    vec![journal::frame(&stored::encode(&puts), 1).repeat(2)]
}

fn journal_file(input: &[u8]) -> bool {
    let records = Vec::from_iter(journal::records(input, 1));
    assert!(
        input.starts_with(
            &records
                .iter()
                .flat_map(|record| journal::frame(record, 1))
                .collect::<Vec<_>>()
        )
    );

    // A fuzzer does not guess a checksum, so the decoder is also reached without one.
    let unchecked = input.get(journal::HEADER..).unwrap_or_default();
    for record in records.iter().chain([&unchecked]) {
        for (_, _, value) in stored::decode::<Puts>(record).unwrap_or_default() {
            drop(stored::decode::<Request>(&value));
        }
    }
    !records.is_empty()
}

fn backups() -> Vec<Vec<u8>> {
    let mut state = AT_WORK.0.clone();
    for request in AT_WORK.1.iter().chain(&operators_requests()) {
        state.apply(NOW, request, &mut Vec::new());
    }
    vec![
        include_bytes!("../fixtures/1/backup").to_vec(),
        backup::encode(&state),
    ]
}

fn backup_file(input: &[u8]) -> bool {
    // With a checksum to match, the decoder itself is reached.
    let body = &input[..input.len().saturating_sub(8)];
    let resealed = [body, &seal::seal_of(&[body])].concat();
    assert!(
        input == resealed || backup::decode(input).is_err(),
        "damage went unnoticed"
    );
    backup::decode(&resealed).is_ok()
}

fn node_opens() -> Request {
    let applicant = Applicant::Node {
        name: "n1".parse().unwrap(),
        epoch: Epoch::default(),
        profile: Profile::default(),
        settings: Settings {
            timezone: "UTC".into(),
            dry_run: false,
        },
        format: onecron_core::FORMAT,
        authorities: Vec::new(),
    };
    Request::Open(Open::new(applicant, Duration::from_secs(9)))
}

fn operators_requests() -> Vec<Request> {
    let (job, file) = (JobId(3), parse("f", CRON_FILES[2].as_bytes()).pop());
    let copy = ReportedCopy {
        name: "g".into(),
        hash: 1,
        file: parse("g", b"@daily a\n@daily b\n").pop(),
    };
    let actions = [
        Action::Revise {
            changes: vec![FileChange {
                name: "f".into(),
                file,
                origin: Origin::Operator,
            }],
            message: None,
        },
        Action::ReportDisk(DiskReport {
            node: "n1".parse().unwrap(),
            is_starting: true,
            copies: vec![copy],
        }),
        Action::Run(job),
        Action::Book {
            job,
            runs: vec![Wish {
                at: Some(NOW),
                input: Input {
                    key: Some("k".into()),
                    params: [("A".into(), "1".into())].into(),
                },
            }],
        },
        Action::Rerun {
            job,
            scheduled: NOW - Duration::from_secs(60),
        },
        Action::Cancel {
            job,
            key: Some("k".into()),
        },
        Action::Freeze {
            target: Frozen::Job(job),
            from: Some(NOW),
            until: Time::MAX,
            why: None,
        },
        Action::Thaw {
            target: Frozen::All,
            planned: true,
        },
        Action::Backfill {
            job,
            firings: vec![NOW - Duration::from_secs(60)],
            force: true,
        },
        Action::Pause {
            job: None,
            period: Some(Duration::from_secs(1)),
        },
        Action::Kill(job),
        Action::Release { job, force: true },
        Action::Reset(job),
        Action::Forget("n1".parse().unwrap()),
    ];
    let signed = actions
        .into_iter()
        .zip(2..)
        .map(|(action, id)| SignedAction {
            input: None,
            id,
            by: "me".into(),
            action,
        });
    signed
        .map(Request::Operate)
        .chain([Request::Expire(LeaseId(1)), Request::Tick])
        .collect()
}

/// Makes a request one that a node would pass on: it parses each file itself, and bounds a client's commands.
fn vet(mut request: Request) -> Option<Request> {
    let reparse = |name: &str, file: &mut Option<Arc<CronFile>>| {
        *file = file
            .as_ref()
            .and_then(|file| parse(name, file.text.as_bytes()).pop())
            .filter(|file| file.name == name);
    };
    match &mut request {
        Request::Batch(batch) if !batch.commands.iter().all(Command::is_bounded) => return None,
        Request::Operate(signed) => match &mut signed.action {
            Action::SetFiles(changes) | Action::Revise { changes, .. } => changes
                .iter_mut()
                .for_each(|change| reparse(&change.name, &mut change.file)),
            Action::ReportDisk(report) => report
                .copies
                .iter_mut()
                .for_each(|copy| reparse(&copy.name, &mut copy.file)),
            _ => {}
        },
        _ => {}
    }
    Some(request)
}

/// A request that panicked the state machine would do so on every node, and again at every start.
fn requests(input: &[u8]) -> bool {
    let Ok(requests) = codec::decode::<Vec<Request>>(input) else {
        return false;
    };
    let mut state = AT_WORK.0.clone();
    for request in requests.into_iter().filter_map(vet) {
        state.apply(NOW, &request, &mut Vec::new());
    }
    look_at(&state);
    true
}
