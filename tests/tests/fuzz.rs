//! Seeded mutation of all that onecron parses. Nothing may panic, and what is accepted must be usable.
//!
//! `just fuzz` runs more rounds. An input that found a fault goes into the seeds of its target.

use std::{collections::BTreeSet, panic::AssertUnwindSafe, time::Duration};

use onecron_core::{State, Time, model::*, request::*, scheduler::*, view::View};
use onecron_link::wire::Frames;
use onecron_node::backup;
use onecron_protocol::{
    codec,
    lease::LeaseRequest,
    operation::{Call, ProgramJob, Submit},
};
use onecron_schedule::{
    CronFile, FileKind, NoHost, Schedule, Zone, advise, decode, parse_env_file, sections,
};
use onecron_tests::{block_on, source};

const NOW: Time = Time::from_secs(1_800_000_000);

/// Parts that random bytes would take long to hit upon. The last are the largest numbers of the encoding.
const WORDS: &[&[u8]] = &[
    b"*",
    b"/",
    b"-",
    b",",
    b"~",
    b"#",
    b"?",
    b"L",
    b"W",
    b"0",
    b"7",
    b"31",
    b"60",
    b"2100",
    b"4294967295",
    b"99999999999999999999",
    b" ",
    b"\t",
    b"\n",
    b"\r",
    b"%",
    b"\\",
    b"\"",
    b"'",
    b"=",
    b":",
    b"@",
    b"fri",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    "é".as_bytes(),
    "İ".as_bytes(),
    b"9999999y",
    b"\xfc\xff\xff\xff\xff",
    b"\xfd\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\xfd\xfe\xff\xff\xff\xff\xff\xff\xff",
];

/// `target` returns whether it accepted the input. Accepted inputs are mutated further.
fn fuzz(seeds: Vec<Vec<u8>>, mut target: impl FnMut(&[u8]) -> bool) {
    let rounds: u64 = std::env::var("FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap());
    let (mut random, mut corpus, mut accepted) =
        (fastrand::Rng::with_seed(rounds), seeds.clone(), 0);
    let (begun, inputs) = std::sync::mpsc::channel::<Vec<u8>>();
    std::thread::spawn(move || {
        let mut input = Vec::new();
        loop {
            match inputs.recv_timeout(Duration::from_secs(10)) {
                Ok(next) => input = next,
                Err(std::sync::mpsc::RecvTimeoutError::Disconnected) => return,
                Err(_) => break,
            }
        }

        // Not `eprintln!`, whose output the test runner holds back.
        drop(std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("it hangs on b\"{}\"\n", input.escape_ascii()).as_bytes(),
        ));
        std::process::exit(1)
    });

    for round in 0..rounds as usize {
        let mut input = if round < seeds.len() {
            &seeds[round]
        } else {
            random.choice(&corpus).unwrap()
        }
        .clone();
        for _ in 0..if round < seeds.len() {
            0
        } else {
            random.u8(1..4)
        } {
            let from = random.usize(..=input.len());
            let other = random.choice(&corpus).unwrap();
            let (removed, inserted) = match random.u8(..5) {
                0 => (1, vec![random.u8(..)]),
                1 => (1, vec![random.u8(..8)]),
                2 => (random.usize(..12), Vec::new()),
                3 => (
                    random.usize(..2),
                    other
                        .iter()
                        .skip(random.usize(..=other.len()))
                        .take(random.usize(..40))
                        .copied()
                        .collect(),
                ),
                _ => (
                    [0, 1, 9][random.usize(..3)],
                    random.choice(WORDS).unwrap().to_vec(),
                ),
            };
            input.splice(from..input.len().min(from + removed), inserted);
        }

        input.truncate(2 * seeds.iter().map(Vec::len).max().unwrap());
        begun.send(input.clone()).unwrap();
        let result = std::panic::catch_unwind(AssertUnwindSafe(|| target(&input)));
        if result.unwrap_or_else(|_| panic!("the input was b\"{}\"", input.escape_ascii())) {
            accepted += 1;
            corpus.drain(seeds.len()..seeds.len().max(corpus.len().saturating_sub(300)));
            corpus.push(input);
        }
    }
    assert!(accepted > seeds.len(), "the mutations get nowhere");
}

#[test]
fn expressions() {
    let seeds = [
        "*/15 2-4,6 1 jan-mar fri-sun",
        "0 10 14 L-3 * ?",
        "0 0 9 15W * ? 2030-2040/2",
        "0~30 1 * * 5L",
        "0 0 2 ? * FRI#2",
        "@every 1h30m",
    ];
    let zone = Zone::named("Australia/Lord_Howe").unwrap();
    fuzz(seeds.map(Into::into).into(), |input| {
        let schedule = String::from_utf8_lossy(input).parse::<Schedule>();
        schedule.is_ok_and(|schedule| {
            let times = Vec::from_iter(
                [NOW.secs()].into_iter().chain(
                    schedule
                        .firings(&zone, NOW.secs())
                        .take(3)
                        .map(|firing| firing.at),
                ),
            );
            assert!(times.is_sorted_by(|a, b| a < b) && !schedule.in_words().is_empty());
            true
        })
    });
}

#[test]
fn cron_files() {
    let seeds = [
        "CRON_TZ=Europe/Berlin\nA = \"b c\"\n# onecron defaults: timeout=1h\n# onecron: name=a retries=2 tags=role=db group=g:2\n0~9 2 * * * a \\%F % b\n",
        "# onecron file: system\n# onecron: each=\"x \\\"$Y\\\"\" placement=prefer:n1,n2 jitter=5s\n0 10 14 * * ? root ls\n@reboot root x",
        "# onecron: name=a type=http header=\"A: $B\" body={} ping=https://c.example\n@daily POST http://a.example/x,http://b.example\n# onecron: after=a shards=3\n@after b\n",
        "export A='b'\nC=\"d\"\n",
    ];
    fuzz(seeds.map(Into::into).into(), |input| {
        drop(parse_env_file(input));
        let Ok(text) = decode(input) else {
            return false;
        };

        let files = sections(&text)
            .into_iter()
            .flatten()
            .filter_map(|section| section.parse("f", FileKind::User, &NoHost).ok());
        let use_it = |file: &std::sync::Arc<CronFile>| {
            file.jobs().for_each(|job| {
                drop((
                    job.script(),
                    job.env(),
                    advise(&job, &NoHost),
                    job.expression().parse::<Schedule>().unwrap(),
                ))
            });
            assert_eq!(
                codec::decode::<CronFile>(&codec::encode(file)).unwrap(),
                **file
            );
        };
        files.inspect(use_it).any(|file| !file.lines().is_empty())
    });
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
    let serves = Serves {
        file: file.name.clone(),
        hash: file.hash,
        jobs: BTreeSet::new(),
    }
    .into();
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
            id: 1,
            by: "me".into(),
            action,
        }),
        &mut Vec::new(),
    );
    let start = state.clone();
    for number in 1..6 {
        let finish = |(token, run): (&Token, &Run)| {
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

/// A request that panicked the state machine would do so on every node, and again at every start.
#[test]
fn frames_and_what_they_ask_of_the_state_machine() {
    let (start, requests) = program_at_work();
    let frame = |request: &Request| {
        let request = match request.clone() {
            Request::Open(open) => LeaseRequest::Open(open),
            Request::Batch(batch) => LeaseRequest::Batch(batch),
            Request::Close(lease) => LeaseRequest::Close(lease),
            other => panic!("a client cannot send {other:?}"),
        };
        let body = codec::encode(&Call::of(&Submit { request }));
        [&(body.len() as u32 + 8).to_be_bytes()[..], &[0; 8], &body].concat()
    };

    fuzz(requests.iter().map(frame).collect(), |input| {
        let mut frames = Frames::new(input);
        frames.limit(16 << 10);
        let as_framed = block_on(frames.next()).map(|(_, body)| body);
        // Most mutations spoil the length, and would never get further.
        let call = codec::decode::<Call>(
            as_framed
                .as_deref()
                .unwrap_or(input.get(12..).unwrap_or_default()),
        );
        let Ok(Submit { request }) = call.and_then(|call| codec::decode(&call.request)) else {
            return false;
        };

        let request = Request::from(request);
        let place = match &request {
            Request::Batch(batch) if batch.commands.iter().all(Command::is_bounded) => {
                (batch.number as usize).min(requests.len())
            }
            Request::Open(_) | Request::Close(_) => 3,
            _ => return false,
        };
        let mut state = start.clone();
        for request in requests[..place]
            .iter()
            .chain([&request])
            .chain(&requests[place..])
        {
            state.apply(NOW, request, &mut Vec::new());
        }
        look_at(&state);
        true
    });
}

#[test]
fn backups() {
    let good = std::fs::read(source("tests/fixtures/1/backup")).unwrap();
    // The number of members, which once went straight to the allocator.
    let start = good.windows(3).position(|bytes| bytes == b"UTC").unwrap() + 5;
    let huge = [
        &good[..start],
        b"\xfd\0\0\0\0\0\0\x01\0",
        &good[start + 1..],
    ]
    .concat();
    fuzz(vec![good.clone(), huge], |input| {
        assert!(
            backup::decode(input).is_err() || input[..input.len() - 8] == good[..good.len() - 8],
            "damage went unnoticed"
        );
        // With a checksum to match, the decoder itself is reached.
        let body = &input[..input.len().saturating_sub(8)];
        backup::decode(&[body, &xxhash_rust::xxh3::xxh3_64(body).to_be_bytes()].concat()).is_ok()
    });
}
