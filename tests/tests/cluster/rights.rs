//! Every operation, on the wire and over HTTP, with every kind of credential.

use std::{collections::BTreeSet, time::Duration};

use onecron_client::{AccessToken, Error};
use onecron_core::{
    Time,
    model::{Epoch, LeaseId, Profile, Scope, Settings, Token},
    request::{Action, Applicant, Batch, Command, Open, Request, Response, SignedAction},
};
use onecron_link::{
    trust::Dialer,
    wire::{Connection, Hello},
};
use onecron_protocol::{
    codec,
    lease::LeaseRequest,
    operation::{
        AnswerOffers, ApplyFile, BackfillJob, Call, CheckFence, CreateToken, DeleteFile, DiffFile,
        DrainNode, ExplainFiring, ExportJobs, FindRun, ForgetProgram, GetAudit, GetAuthority,
        GetBackup, GetFiring, GetLock, GetMetrics, GetNews, GetOffers, GetOutput, GetStatus,
        GoLive, KillJob, LatestRuns, ListJobs, ListLocks, ListRevisions, ListRuns, ListScopes,
        ListTokens, PauseAll, PauseJob, PlanProgram, PreviewBackfill, ProgramJob, ReadOutput,
        RegisterProgram, ReleaseLock, RemoveNode, Renew, ResetLock, ResumeAll, ResumeJob,
        ResumeNode, RevokeToken, RollBackFile, RunJob, SearchJob, SetTimezone, Submit,
    },
};
use onecron_tests::*;
use tokio::io::AsyncReadExt;

/// The scopes that may do something. This is written out here, apart from the product's own table.
type Allowed = &'static [&'static str];

const ANY: Allowed = &["read", "lock", "operate", "apply", "admin"];
const OPERATE: Allowed = &["operate", "admin"];
const APPLY: Allowed = &["apply", "admin"];
const APPLY_OR_TRY: Allowed = &["apply", "read", "admin"];
const READ: Allowed = &["read", "admin"];
const LOCK: Allowed = &["lock", "admin"];
/// Which of its jobs a `lock` token may touch is tested with programs.
const OPERATE_OR_OWN: Allowed = &["operate", "lock", "admin"];
const APPLY_OR_OWN: Allowed = &["apply", "lock", "admin"];
const ADMIN: Allowed = &["admin"];
const NO_TOKEN: Allowed = &[];

/// `{x}` stands for something that does not exist, and `{lease}` for a lease of the operator's.
const ROUTES: &[(&str, Allowed)] = &[
    ("GET /", READ),
    ("GET /main.js", READ),
    ("GET /metrics", READ),
    ("GET /v1/status", READ),
    ("GET /v1/jobs", READ),
    ("GET /v1/runs", READ),
    ("GET /v1/upcoming", READ),
    ("GET /v1/files", READ),
    ("GET /v1/changes", READ),
    ("GET /v1/me", ANY),
    ("GET /v1/jobs/{x}/why", READ),
    ("GET /v1/jobs/{x}/output", READ),
    ("GET /v1/audit", READ),
    ("GET /v1/next", READ),
    ("GET /v1/events", READ),
    ("GET /v1/locks", ANY),
    ("GET /v1/locks/{x}", ANY),
    ("GET /v1/locks/{x}/fence", ANY),
    ("GET /v1/scopes", ANY),
    ("GET /v1/ca", ANY),
    ("GET /v1/openapi.json", ANY),
    ("GET /absent", ANY),
    ("POST /v1/locks/{x}/acquire", LOCK),
    ("POST /v1/leases/{x}/renew", LOCK),
    ("DELETE /v1/leases/{x}", LOCK),
    ("POST /v1/leases/{lease}/renew", NO_TOKEN),
    ("DELETE /v1/leases/{lease}", NO_TOKEN),
    ("GET /v1/export", APPLY),
    ("GET /v1/backup", ADMIN),
    ("GET /v1/history", READ),
    ("GET /v1/files/{x}/diff", APPLY),
    ("POST /v1/files/{x}/rollback", APPLY),
    ("DELETE /v1/files/{x}", APPLY),
    ("GET /v1/tokens", ADMIN),
    ("POST /v1/tokens", ADMIN),
    ("DELETE /v1/tokens/{x}", ADMIN),
    ("POST /v1/apply", APPLY_OR_TRY),
    ("POST /v1/tokens/{x}/rotate", ADMIN),
    ("GET /v1/teams", ADMIN),
    ("POST /v1/teams", ADMIN),
    ("DELETE /v1/teams/{x}", ADMIN),
    ("POST /v1/pause", OPERATE),
    ("POST /v1/resume", OPERATE),
    ("POST /v1/go-live", ADMIN),
    ("POST /v1/jobs/{x}/rerun", OPERATE),
    ("GET /v1/jobs/{x}", &["read", "apply", "lock", "admin"]),
    ("PUT /v1/jobs/{x}", APPLY_OR_OWN),
    ("DELETE /v1/jobs/{x}", APPLY_OR_OWN),
    ("POST /v1/jobs/{x}/tasks", OPERATE_OR_OWN),
    ("GET /v1/jobs/{x}/result", ANY),
    ("GET /v1/jobs/{x}/backfill", READ),
    ("POST /v1/programs/{x}/claim", LOCK),
    ("POST /v1/runs/{x}/heartbeat", LOCK),
    ("POST /v1/runs/{x}/finish", LOCK),
    ("POST /v1/freeze", OPERATE),
    ("POST /v1/thaw", OPERATE),
    ("POST /v1/timezone", ADMIN),
    ("POST /v1/jobs/{x}/run", OPERATE),
    ("POST /v1/jobs/{x}/kill", OPERATE_OR_OWN),
    ("POST /v1/jobs/{x}/pause", OPERATE),
    ("POST /v1/jobs/{x}/resume", OPERATE),
    ("POST /v1/jobs/{x}/backfill", OPERATE),
    ("POST /v1/locks/{x}/release", ADMIN),
    ("POST /v1/locks/{x}/reset", ADMIN),
    ("POST /v1/nodes/{x}/drain", ADMIN),
    ("POST /v1/nodes/{x}/resume", ADMIN),
    ("DELETE /v1/nodes/{x}", ADMIN),
    ("DELETE /v1/programs/{x}", APPLY),
];

/// `others` is a lease of the operator's.
fn calls(others: LeaseId) -> Vec<(Call, Allowed)> {
    let x = || "9999".to_owned();
    let submit = |request| Call::of(&Submit { request });
    let batch = |lease, commands| {
        submit(LeaseRequest::Batch(Batch {
            lease,
            number: 1,
            heard: 0,
            commands,
        }))
    };

    let register = |options: &str| {
        let job = ProgramJob {
            name: "j".into(),
            schedule: "@yearly".into(),
            options: options.into(),
            timezone: "".into(),
        };
        Call::of(&RegisterProgram {
            program: format!("p{}", fastrand::u32(..)),
            jobs: vec![job],
        })
    };

    let open = |applicant| {
        submit(LeaseRequest::Open(Open::new(
            applicant,
            Duration::from_secs(1),
        )))
    };

    let node = Applicant::Node {
        name: "n9".parse().unwrap(),
        epoch: Epoch::default(),
        profile: Profile::default(),
        settings: Settings {
            timezone: "UTC".into(),
            dry_run: false,
        },
        format: onecron_core::FORMAT,
        authorities: Vec::new(),
    };

    let upload = ApplyFile {
        path: None,
        name: x(),
        new: true,
        system: false,
        text: String::new(),
        allow_empty: false,
        dry_run: true,
        message: None,
    };
    let absent = LeaseId(9_999);

    vec![
        (Call::of(&GetStatus {}), READ),
        (
            Call::of(&ListJobs {
                matching: x(),
                ..ListJobs::default()
            }),
            READ,
        ),
        (Call::of(&ListRuns::default()), READ),
        (
            Call::of(&LatestRuns {
                limit: 1,
                ..LatestRuns::default()
            }),
            READ,
        ),
        (
            Call::of(&GetFiring {
                job: x(),
                scheduled: Time::default(),
                only_last_rerun: false,
            }),
            READ,
        ),
        (
            Call::of(&FindRun {
                job: x(),
                token: None,
            }),
            READ,
        ),
        (
            Call::of(&ExplainFiring {
                job: x(),
                time: None,
            }),
            READ,
        ),
        (Call::of(&GetAudit { since: None }), READ),
        (Call::of(&GetMetrics {}), READ),
        (
            Call::of(&GetOutput {
                job: x(),
                run: None,
                offset: 0,
            }),
            READ,
        ),
        (
            Call::of(&PreviewBackfill {
                job: x(),
                from: x(),
                to: Some(x()),
                force: false,
            }),
            READ,
        ),
        (
            Call::of(&ReadOutput {
                job: x(),
                node: "n1".parse().unwrap(),
                token: Token(1),
                offset: 0,
            }),
            READ,
        ),
        (
            Call::of(&ListLocks {
                limit: None,
                after: None,
                held: false,
            }),
            ANY,
        ),
        (Call::of(&GetLock { name: x() }), ANY),
        (Call::of(&SearchJob { text: x() }), ANY),
        (
            Call::of(&CheckFence {
                name: x(),
                token: 1,
            }),
            ANY,
        ),
        (Call::of(&GetAuthority {}), ANY),
        (Call::of(&ListScopes {}), ANY),
        (Call::of(&ExportJobs { file: None }), APPLY),
        (Call::of(&ListTokens {}), ADMIN),
        (Call::of(&GetBackup {}), ADMIN),
        (
            Call::of(&RunJob {
                job: x(),
                params: [].into(),
                at: None,
                key: None,
            }),
            OPERATE,
        ),
        (
            Call::of(&KillJob {
                job: x(),
                key: None,
                booked: false,
            }),
            OPERATE_OR_OWN,
        ),
        (
            Call::of(&PauseJob {
                job: x(),
                period: None,
            }),
            OPERATE,
        ),
        (Call::of(&ResumeJob { job: x() }), OPERATE),
        (Call::of(&PauseAll { period: None }), OPERATE),
        (Call::of(&ResumeAll {}), OPERATE),
        (Call::of(&GoLive {}), ADMIN),
        (Call::of(&SetTimezone { timezone: x() }), ADMIN),
        (
            Call::of(&BackfillJob {
                job: x(),
                from: x(),
                to: None,
                force: false,
            }),
            OPERATE,
        ),
        (
            Call::of(&ReleaseLock {
                name: x(),
                force: true,
            }),
            ADMIN,
        ),
        (Call::of(&ResetLock { name: x() }), ADMIN),
        (Call::of(&DrainNode { node: x() }), ADMIN),
        (Call::of(&ResumeNode { node: x() }), ADMIN),
        (Call::of(&RemoveNode { node: x() }), ADMIN),
        (Call::of(&RevokeToken { name: x() }), ADMIN),
        (Call::of(&ForgetProgram { program: x() }), APPLY),
        (Call::of(&upload), APPLY_OR_TRY),
        (
            Call::of(&ApplyFile {
                dry_run: false,
                ..upload
            }),
            APPLY,
        ),
        (
            Call::of(&ListRevisions {
                file: None,
                limit: None,
            }),
            READ,
        ),
        (
            Call::of(&DiffFile {
                file: x(),
                from: None,
                to: None,
            }),
            APPLY,
        ),
        (
            Call::of(&DeleteFile {
                file: x(),
                message: None,
                dry_run: true,
            }),
            APPLY,
        ),
        (
            Call::of(&RollBackFile {
                file: x(),
                revision: None,
                message: None,
                dry_run: true,
            }),
            APPLY,
        ),
        (
            Call::of(&CreateToken {
                name: "".into(),
                scopes: [Scope::Read].into(),
                team: None,
                expires: None,
            }),
            ADMIN,
        ),
        (Call::of(&Renew { lease: absent }), LOCK),
        (
            Call::of(&GetNews {
                lease: absent,
                after: 0,
            }),
            LOCK,
        ),
        (Call::of(&GetOffers { lease: absent }), LOCK),
        (
            Call::of(&AnswerOffers {
                answers: Vec::new(),
            }),
            LOCK,
        ),
        (
            Call::of(&PlanProgram {
                program: x(),
                jobs: Vec::new(),
            }),
            LOCK,
        ),
        (Call::of(&Renew { lease: others }), NO_TOKEN),
        (
            Call::of(&GetNews {
                lease: others,
                after: 0,
            }),
            NO_TOKEN,
        ),
        (Call::of(&GetOffers { lease: others }), NO_TOKEN),
        (open(Applicant::Client { label: "me".into() }), LOCK),
        (batch(absent, Vec::new()), LOCK),
        (submit(LeaseRequest::Close(absent)), LOCK),
        (register(""), LOCK),
        (register("notify=http://127.0.0.1:1"), ADMIN),
        (register("ping=http://127.0.0.1:1"), ADMIN),
        (batch(others, Vec::new()), NO_TOKEN),
        (submit(LeaseRequest::Close(others)), NO_TOKEN),
        (
            batch(absent, vec![Command::Booted("x".repeat(5_000))]),
            NO_TOKEN,
        ),
        (open(node), NO_TOKEN),
    ]
}

#[derive(Debug, PartialEq, Eq, Clone, Copy)]
enum Verdict {
    /// It got past the guards, and may then have failed for its input.
    Admitted,
    Forbidden,
    Unauthenticated,
}

impl Verdict {
    fn of_call<T>(result: Result<T, Error>) -> Self {
        match result {
            Err(Error::Unauthenticated(_)) => Self::Unauthenticated,
            Err(Error::Forbidden(_)) => Self::Forbidden,
            _ => Self::Admitted,
        }
    }

    fn of_route(api: &Api, route: &str) -> Self {
        // Only the status line is read, since a stream of events never ends.
        let mut line = [0; 12];
        block_on(async {
            api.open(api.head(route, 0).as_bytes())
                .await
                .read_exact(&mut line)
                .await
                .unwrap()
        });
        match &line[9..] {
            b"401" => Self::Unauthenticated,
            b"403" => Self::Forbidden,
            _ => Self::Admitted,
        }
    }
}

/// Trusts the cluster as it is now, whatever the token says, as curl does.
fn connect(api: &Api, token: &str) -> Result<Connection, Error> {
    let hello = Hello::Client {
        token: Some(token.to_owned()).filter(|token| !token.is_empty()),
    };
    block_on(Connection::open(&api.address, &api.dialer, hello))
}

/// Returns a cluster whose secret has been rotated as the manual says, and an admin token from before that.
fn rotated_cluster() -> (Cluster, String) {
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start("");
    let token = cluster
        .ok("token create rotated --scope admin")
        .trim()
        .to_owned();
    let (old, new) = (
        cluster.read("secret"),
        Ran::of(onecron().arg("secret")).stdout,
    );

    for (secret, status) in [(format!("{old}\n{new}"), 200), (new, 401)] {
        cluster.stop_all();
        cluster.write("secret", &secret);
        cluster.start_all();
        assert_eq!(cluster.api(1, &token).get("/v1/jobs").status, status);
        assert_eq!(cluster.rows("token list")[0]["valid"], status == 200);
    }
    cluster.cli("token list").expect(0, "dead");
    (cluster, token)
}

#[test]
fn every_operation_admits_exactly_the_credentials_that_it_should() {
    let (cluster, rotated) = rotated_cluster();
    let revoked = cluster
        .ok("token create revoked --scope admin")
        .trim()
        .to_owned();
    let opened_before_revocation = connect(&cluster.api(1, ""), &revoked);
    cluster.ok("token revoke revoked");
    let forged = cluster
        .secret()
        .token_for(b"forged")
        .unwrap()
        .expose()
        .to_owned();

    let open = Open::new(
        Applicant::Client {
            label: "operator".into(),
        },
        Duration::from_secs(3_600),
    );
    let opened = block_on(cluster.remote().ask(Submit {
        request: LeaseRequest::Open(open),
    }))
    .unwrap();
    let Response::Opened { lease, .. } = opened.data else {
        panic!("{opened:?}")
    };

    let good =
        ["read", "lock", "admin", "operate", "apply"].map(|scope| (scope, cluster.token(scope)));
    let bad = [
        ("none", String::new()),
        ("revoked", revoked),
        ("rotated", rotated),
        ("forged", forged),
    ];
    for (name, token) in good.iter().chain(&bad) {
        let expected = |allowed: Allowed| match (ANY.contains(name), allowed.contains(name)) {
            (false, _) => Verdict::Unauthenticated,
            (true, false) => Verdict::Forbidden,
            (true, true) => Verdict::Admitted,
        };

        let api = cluster.api(1, token);
        for (route, allowed) in ROUTES {
            let route = route
                .replace("{x}", "9999")
                .replace("{lease}", &lease.to_string());
            assert_eq!(
                Verdict::of_route(&api, &route),
                expected(allowed),
                "{route} with {name}"
            );
        }

        let fresh = connect(&api, token);
        assert_eq!(fresh.is_ok(), ANY.contains(name), "connecting with {name}");
        let connection = if *name == "revoked" {
            &opened_before_revocation
        } else {
            &fresh
        };
        for (call, allowed) in calls(lease) {
            let result = connection
                .as_ref()
                .map_err(Error::clone)
                .and_then(|open| block_on(open.call::<()>(&call)));
            assert_eq!(
                Verdict::of_call(result),
                expected(allowed),
                "{call:?} with {name}"
            );
        }
    }

    let admin: AccessToken = good[2].1.parse().unwrap();
    let hello = Hello::Peer {
        cluster: 0,
        to: 0,
        to_name: "n1".parse().unwrap(),
        from_address: String::new(),
    };

    let dialer = Dialer::new(admin.into()).unwrap();
    for hello in [hello, Hello::Newcomer] {
        let as_node = block_on(Connection::open(&cluster.address(1), &dialer, hello));
        assert_eq!(Verdict::of_call(as_node), Verdict::Unauthenticated);
    }

    // What only the cluster itself may put into its log has no place in a client's request.
    let connection = connect(&cluster.api(1, ""), &good[2].1).unwrap();
    let operation = SignedAction {
        input: None,
        id: 1,
        by: "me".into(),
        action: Action::Resume { job: None },
    };

    for request in [
        Request::Operate(operation),
        Request::Expire(lease),
        Request::Tick,
    ] {
        let body = codec::encode(&request);
        let call = Call {
            operation: "Submit".into(),
            id: 0,
            by: String::new(),
            request: [&[body.len() as u8], &body[..]].concat().into(),
        };
        let refusal = block_on(connection.call::<()>(&call)).unwrap_err();
        assert!(
            refusal.to_string().contains("cannot read the request"),
            "{refusal}"
        );
    }

    assert_table_has_every_route(&cluster.api(1, &good[2].1));
}

fn assert_table_has_every_route(admin: &Api) {
    let document = admin.get("/v1/openapi.json").json();
    let mut ids = BTreeSet::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        let path = Vec::from_iter(
            path.split('/')
                .map(|part| if part.starts_with('{') { "{x}" } else { part }),
        )
        .join("/");
        for (method, operation) in methods.as_object().unwrap() {
            let route = format!("{} {path}", method.to_uppercase());
            let (_, allowed) = ROUTES
                .iter()
                .find(|(known, _)| *known == route)
                .expect(&route);

            assert!(
                ids.insert(operation["operationId"].as_str().unwrap()),
                "{route}"
            );

            let documented = operation["security"].as_array().unwrap().iter();
            let documented = documented
                .map(|scopes| scopes["token"][0].as_str().unwrap())
                .chain(["admin"]);
            assert_eq!(
                BTreeSet::from_iter(documented),
                BTreeSet::from_iter(allowed.iter().copied()),
                "{route}"
            );
        }
    }
}

#[test]
fn a_reply_that_cannot_be_read_is_no_refusal() {
    let cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start("");
    let misread = block_on(async {
        cluster
            .remote()
            .connect()
            .await?
            .call::<()>(&Call::of(&GetStatus {}))
            .await
    });
    assert!(matches!(misread, Err(Error::Unreadable(_))), "{misread:?}");
}

#[test]
fn a_program_belongs_to_the_name_of_the_token_that_registered_it() {
    let cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start("");
    let client = |name: &str| {
        let token: AccessToken = cluster
            .ok(&format!("token create {name} --scope lock"))
            .parse()
            .unwrap();
        onecron_client::Client::new([cluster.address(1)], token).unwrap()
    };

    let start = |client: &onecron_client::Client, job: &str| {
        let job = onecron_client::Job::new(job, "* * * * * *", |_| async { Ok(()) });
        block_on(client.program("billing").job(job).start())
    };

    let (owner, other) = (client("owner"), client("other"));
    let running = start(&owner, "bill").unwrap();
    for job in ["bill", "steal"] {
        let refusal = start(&other, job).expect_err("another token has started the program");
        assert!(
            refusal
                .to_string()
                .contains("belongs to another credential"),
            "{refusal}"
        );
    }
    assert_eq!(cluster.rows("jobs")[0]["name"], "app:billing/bill");

    block_on(running.stop(Duration::ZERO));
    cluster.ok("token revoke owner");
    block_on(
        start(&client("owner"), "bill")
            .unwrap()
            .stop(Duration::ZERO),
    );

    cluster.ok("jobs forget billing");
    assert!(start(&other, "steal").is_ok());
}
