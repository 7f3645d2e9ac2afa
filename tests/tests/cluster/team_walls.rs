//! A team's token against all that is not the team's.
//!
//! What is another team's has `bravo` in its name, and what is no team's has `common`.

use std::time::Duration;

use onecron_client::{AccessToken, Client, Job};
use onecron_link::Remote;
use onecron_protocol::{
    Time, Token,
    lease::{Applicant, LeaseRequest, Open, Response},
    operation::*,
};
use onecron_tests::*;
use serde_json::{Map, Value, json};
use tokio::io::AsyncReadExt;

const FOREIGN: [&str; 14] = [
    "bravo",
    "bravo/work",
    "bravo/jobs",
    "bravo/gate",
    "lock:bravo/gate",
    "app:bravo/service",
    "app:bravo/service/tick",
    "bravo/service",
    "../bravo/work",
    "alpha/../bravo/jobs",
    "common-work",
    "common.cron",
    "common-gate",
    "app:common",
];

/// A name that stands for nothing, and is as far from those of alpha.
fn absent(name: &str) -> String {
    name.replace("bravo", "brazo").replace("common", "cozzon")
}

fn assert_reveals_nothing(what: &str, answer: &str) {
    assert!(
        !answer.contains("bravo") && !answer.contains("common"),
        "{what}: {answer}"
    );
}

/// Asks about each foreign name, and about its absent twin. The answers must differ only in the name.
fn assert_alike(what: &str, ask: impl Fn(&str) -> String) {
    for name in FOREIGN {
        let (foreign, other) = (ask(name), ask(&absent(name)));
        assert_reveals_nothing(what, &other);
        assert_eq!(
            steady(&absent(&foreign)),
            steady(&other),
            "{what} with {name}"
        );
    }
}

/// Without times and counters, which move on between two requests.
fn steady(answer: &str) -> String {
    answer.replace(|c: char| c.is_ascii_digit(), "")
}

struct Scene {
    cluster: Cluster,
    alpha: String,
    bravo: Client,
    common: Client,
}

fn scene() -> Scene {
    let cluster = Setup {
        voters: Some(1),
        ..Setup::flags("--tag pool=a --tag other=b")
    }
    .start("");
    let dir = cluster.path("").display().to_string();
    let alpha = cluster.team("alpha", &format!("--tag pool=a --env-dir {dir}alpha"));
    let bravo = cluster.team(
        "bravo",
        &format!("--tag other=b --env-dir {dir}bravo --user daemon"),
    );
    cluster
        .apply_as(&alpha, "[own]\n@manual echo mine")
        .expect(0, "alpha/own");
    cluster
        .apply_as(
            &bravo,
            "[work group=pool:1]\n@manual echo bravo-output; exit 1",
        )
        .expect(0, "bravo/work");
    cluster.write(
        "common.cron",
        "# onecron: name=common-work group=common:1\n@manual echo common-output\n",
    );
    cluster.ok("apply common.cron --as common.cron");
    for job in ["bravo/work", "common-work"] {
        cluster.cli(&format!("run {job} --wait"));
        cluster.ok(&format!("run {job} --at 1h --key k"));
        cluster.ok(&format!("pause {job} --from 2h --reason {job}"));
    }

    let bravo = Client::new([cluster.address(1)], bravo.parse::<AccessToken>().unwrap()).unwrap();
    Scene {
        common: cluster.client(),
        cluster,
        alpha,
        bravo,
    }
}

/// All that an operator can see of what is not alpha's.
fn foreign_state(cluster: &Cluster) -> Vec<Value> {
    let rows = ["jobs", "runs", "locks", "history", "team list"]
        .into_iter()
        .flat_map(|list| cluster.rows(list));
    let mut state = Vec::from_iter(rows.filter(|row| !row.to_string().contains("alpha")));
    state.extend(
        cluster
            .rows("token list")
            .into_iter()
            .map(|token| token["name"].clone()),
    );
    state.extend(
        cluster.json("status")["notes"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|note| !note.to_string().contains("alpha"))
            .cloned(),
    );
    state
}

/// A request for a route of the OpenAPI document, with a name wherever one can go.
fn request(
    method: &str,
    path: &str,
    operation: &Value,
    field: &str,
    name: &str,
) -> (String, String) {
    let escaped = name.replace('/', "%2F");
    let path = Vec::from_iter(path.split('/').map(|part| {
        if part.starts_with('{') {
            &escaped
        } else {
            part
        }
    }))
    .join("/");
    let body = &operation["requestBody"]["content"]["application/json"]["schema"];
    let parameters = operation["parameters"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|parameter| parameter["in"] == "query" && parameter["required"] == true);
    let required = body["required"]
        .as_array()
        .into_iter()
        .flatten()
        .chain(parameters.map(|parameter| &parameter["name"]));

    let mut input = Map::new();
    for key in required
        .map(|key| key.as_str().unwrap())
        .chain([field])
        .filter(|key| !key.is_empty())
    {
        let value = match key {
            "token" => json!(1),

            "tasks" => json!([{}]),
            "outcome" => json!("failed"),
            "schedule" => json!("@daily"),
            "from" | "time" => json!("yesterday"),
            "text" => json!("@manual true\n"),
            _ => json!(name),
        };
        input.insert(key.into(), value);
    }
    // A path may end in the name of one of alpha's own files.
    if operation.to_string().contains("dry_run") {
        input.insert("dry_run".into(), true.into());
    }
    if method == "post" || method == "put" {
        return (
            format!("{} {path}", method.to_uppercase()),
            Value::from(input).to_string(),
        );
    }
    let query = input
        .iter()
        .map(|(key, value)| format!("{key}={}", value.to_string().replace('"', "")));
    (
        format!(
            "{} {path}?{}",
            method.to_uppercase(),
            Vec::from_iter(query).join("&")
        ),
        String::new(),
    )
}

#[test]
fn no_operation_reads_changes_or_shows_what_is_not_the_teams() {
    let Scene {
        cluster,
        alpha,
        bravo,
        common,
    } = scene();
    let program = |client: &Client, name: &str| {
        block_on(
            client
                .program(name)
                .job(Job::new("tick", "@manual", |_| async { Ok(()) }))
                .start(),
        )
        .unwrap()
    };
    let _running = [program(&bravo, "service"), program(&common, "common")];
    let held = [(&bravo, "gate"), (&common, "common-gate")]
        .map(|(client, name)| block_on(client.try_lock(name, None)).unwrap().unwrap());
    let before = foreign_state(&cluster);
    let api = cluster.api(1, &alpha);

    let document = api.get("/v1/openapi.json").json();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            // A claim would add a program of that name to the team. Its guards are those of `RegisterProgram` and `Submit`.
            if path.ends_with("/claim") || path == "/v1/events" || path == "/v1/openapi.json" {
                continue;
            }
            let has_field = |field: &&str| {
                field.is_empty() || operation.to_string().contains(&format!("\"{field}\""))
            };
            for field in ["", "job", "file", "team", "matching"]
                .into_iter()
                .filter(has_field)
            {
                assert_alike(&format!("{method} {path} {field}"), |name| {
                    let (route, body) = request(method, path, operation, field, name);
                    let answer = api.send(&route, &body);
                    // A lock of that name is alpha's own, and must not stay in its later lists.
                    if let Some(lease) = path
                        .ends_with("/acquire")
                        .then(|| answer.data()["lease"].clone())
                    {
                        api.send(&format!("DELETE /v1/leases/{lease}"), "").data();
                    }
                    format!("{} {}", answer.status, answer.body)
                });
            }
        }
    }

    let remote = Remote::new(
        [cluster.address(1)],
        alpha.parse::<AccessToken>().unwrap().into(),
    )
    .unwrap();
    ask_on_the_wire(&cluster, &remote);
    for (guard, name) in held.iter().zip(["bravo/gate", "common-gate"]) {
        let check = CheckFence {
            name: name.into(),
            token: guard.token().0,
        };
        assert!(block_on(cluster.remote().ask(check.clone())).unwrap().data);
        assert!(!block_on(remote.ask(check)).unwrap().data);
    }
    assert_eq!(foreign_state(&cluster), before);
}

/// The operations that have no route.
fn ask_on_the_wire(cluster: &Cluster, remote: &Remote) {
    fn ask<O: Operation<Reply: std::fmt::Debug>>(remote: &Remote, request: O) -> String {
        format!("{:?}", block_on(remote.ask(request)).map(|seen| seen.data))
    }
    assert_alike("runs", |job| {
        ask(
            remote,
            LatestRuns {
                job: Some(job.into()),
                limit: 9,
                ..LatestRuns::default()
            },
        )
    });
    assert_alike("search", |text| {
        ask(remote, SearchJob { text: text.into() })
    });
    assert_alike("run", |job| {
        ask(
            remote,
            FindRun {
                job: job.into(),
                token: None,
            },
        )
    });
    assert_alike("firing", |job| {
        ask(
            remote,
            GetFiring {
                job: job.into(),
                scheduled: Time::default(),
                only_last_rerun: false,
            },
        )
    });
    assert_alike("backfill", |job| {
        ask(
            remote,
            PreviewBackfill {
                job: job.into(),
                from: "1d".into(),
                to: None,
                force: true,
            },
        )
    });
    assert_alike("plan", |program| {
        ask(
            remote,
            PlanProgram {
                program: program.into(),
                jobs: Vec::new(),
            },
        )
    });
    assert_reveals_nothing(
        "all runs",
        &ask(
            remote,
            LatestRuns {
                limit: 99,
                ..LatestRuns::default()
            },
        ),
    );
    for (job, token) in ["own", "bravo/work"]
        .into_iter()
        .flat_map(|job| [1, 2].map(|token| (job, Token(token))))
    {
        let read = ReadOutput {
            job: job.into(),
            node: "n1".parse().unwrap(),
            token,
            offset: 0,
        };
        assert!(
            block_on(cluster.remote().ask(read.clone()))
                .is_ok_and(|seen| !seen.data.bytes.is_empty())
        );
        assert!(block_on(remote.ask(read)).is_err());
    }

    let open = |applicant| Submit {
        request: LeaseRequest::Open(Open::new(applicant, Duration::from_secs(60))),
    };
    let opened = block_on(
        cluster
            .remote()
            .ask(open(Applicant::Client { label: "me".into() })),
    )
    .unwrap();
    let Response::Opened { lease, .. } = opened.data else {
        panic!()
    };
    let try_lease = |lease| {
        [
            ask(remote, Renew { lease }),
            ask(remote, GetOffers { lease }),
            ask(remote, GetNews { lease, after: 0 }),
            ask(
                remote,
                Submit {
                    request: LeaseRequest::Close(lease),
                },
            ),
        ]
    };
    assert_eq!(
        try_lease(lease),
        try_lease(onecron_protocol::LeaseId(999_999))
    );
    assert!(
        block_on(cluster.remote().ask(Renew { lease }))
            .unwrap()
            .data
    );

    for file in ["app:bravo/service", "app:common"] {
        let serves = onecron_protocol::Serves {
            file: file.into(),
            ..Default::default()
        }
        .into();
        let name = format!("{file}/1").parse().unwrap();
        let stranger = Applicant::Program {
            name,
            epoch: Default::default(),
            profile: Default::default(),
            serves,
        };
        assert!(ask(remote, open(stranger)).contains("Forbidden"));
    }
}

#[test]
fn a_teams_file_can_name_nothing_that_is_not_the_teams() {
    let Scene { cluster, alpha, .. } = scene();
    let before = foreign_state(&cluster);
    for (jobs, refusal) in [
        ("[x user=daemon]\n@daily true", "may not run jobs as"),
        ("[x user=root]\n@daily true", "may not run jobs as"),
        ("[x USER=Root]\n@daily true", "may not run jobs as"),
        ("[x user=0]\n@daily true", "may not run jobs as"),
        (
            "# onecron defaults: user=root\n@daily true",
            "may not run jobs as",
        ),
        (
            "# onecron file: system\n@daily root true",
            "may not run jobs as",
        ),
        (
            "[x type=http user=root]\n@daily GET http://127.0.0.1:1",
            "may not run jobs as",
        ),
        ("[x env-file={dir}/bravo/env]\n@daily true", "may not read"),
        (
            "[x env_file={dir}/alpha/../bravo/env]\n@daily true",
            "may not read",
        ),
        (
            "[x env-file={dir}/alpha-2/env]\n@daily true",
            "may not read",
        ),
        ("[x tags=other=b]\n@daily true", "may not use the tag"),
        ("[x tags=pool]\n@daily true", "may not use the tag"),
        (
            "[x group=bravo/pool:1]\n@daily true",
            "not a name inside the team",
        ),
        (
            "[x group=alpha/:1]\n@daily true",
            "not a name inside the team",
        ),
        (
            "[x after=bravo/work]\n@after true",
            "not a name inside the team",
        ),
        (
            "[x after=common-work]\n@after true",
            "`after=alpha/common-work` names no job",
        ),
        (
            "[x after=app:bravo/service/tick]\n@after true",
            "kept for in-process jobs",
        ),
        ("[bravo/work]\n@daily true", "not a name inside the team"),
    ] {
        cluster.apply_as(&alpha, jobs).expect(1, refusal);
    }

    cluster.write("upload", "# onecron file: name=bravo/jobs\n@daily true\n");
    cluster
        .cli_as(&alpha, "apply upload")
        .expect(1, "not a valid name for a file");
    cluster.write(
        "upload",
        "# onecron file: name=common.cron\n# onecron: group=common:1\n@manual true\n",
    );
    cluster
        .cli_as(&alpha, "apply upload")
        .expect(0, "alpha/true-");
    cluster
        .cli_as(&alpha, "apply --delete bravo/jobs")
        .expect(1, "there is no team `bravo`");

    // A file that only a run names is held to the same directories.
    cluster
        .apply_as(
            &alpha,
            "SSL_CERT_FILE={dir}/secret\n[call type=http]\n@manual GET https://127.0.0.1:1",
        )
        .expect(0, "");
    cluster
        .cli_as(&alpha, "run call --wait")
        .expect(1, "team may not read it");
    assert_eq!(foreign_state(&cluster), before);
}

#[test]
fn a_team_hears_only_of_its_own_runs_and_files() {
    let Scene { cluster, alpha, .. } = scene();
    let api = cluster.api(1, &alpha);
    let mut stream = block_on(api.open(api.head("GET /v1/events", 0).as_bytes()));
    let mut heard = String::new();
    let mut listen_until = |words: &str| {
        while !heard.contains(words) {
            heard.push(block_on(stream.read_u8()).unwrap().into());
        }
    };
    listen_until("\r\n\r\n:");

    cluster.cli("run bravo/work --wait");
    cluster.ok("run common-work --wait");
    cluster.ok("apply --delete common.cron");
    cluster.cli_as(&alpha, "run own --wait").expect(0, "mine");
    listen_until("succeeded");
    assert_reveals_nothing("events", &heard);
    assert!(
        heard.contains("alpha/own") && !heard.contains("event: jobs"),
        "{heard}"
    );
}

#[test]
fn a_team_cannot_make_anothers_change_pass_for_a_repeat() {
    let Scene { cluster, alpha, .. } = scene();
    let pause = |remote: Remote, job: &str| {
        let call = Call {
            id: 7,
            ..Call::of(&PauseJob {
                job: job.into(),
                period: None,
            })
        };
        block_on(async { remote.connect().await?.call::<Seen<Changed>>(&call).await }).unwrap();
    };
    pause(
        Remote::new(
            [cluster.address(1)],
            alpha.parse::<AccessToken>().unwrap().into(),
        )
        .unwrap(),
        "own",
    );
    pause(cluster.remote(), "common-work");
    assert_eq!(cluster.json("status")["paused"], 2);
}
