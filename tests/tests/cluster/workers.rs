//! The worker protocol over HTTP.

use std::time::Duration;

use onecron_link::{Credential, Remote};
use onecron_protocol::{
    Error, Serves,
    lease::{Applicant, LeaseRequest, Open},
    operation::Submit,
};
use onecron_tests::*;
use serde_json::{Value, json};

struct Worker {
    api: Api,
    /// All that it sends with a claim.
    claim: Value,
}

impl Worker {
    fn start(api: Api, jobs: Value) -> Self {
        let mut worker = Self {
            api,
            claim: json!({ "jobs": jobs, "lease": "2s", "wait": "1s" }),
        };
        assert_eq!(worker.claim(), [] as [Value; 0]);
        worker
    }

    fn send_claim(&self) -> Value {
        self.api
            .send("POST /v1/programs/p/claim", &self.claim.to_string())
            .data()
    }

    fn claim(&mut self) -> Vec<Value> {
        let answer = self.send_claim();
        self.claim["cursor"] = answer["cursor"].clone();
        answer["runs"].as_array().unwrap().clone()
    }

    fn next_run(&mut self) -> Value {
        until("it is granted a run", || self.claim().pop())
    }

    fn report(&self, run: &Value, call: &str, body: Value) -> Answer {
        self.api.send(
            &format!("POST /v1/runs/{}/{call}", run["run"].as_str().unwrap()),
            &body.to_string(),
        )
    }

    fn heartbeat(&self, run: &Value) -> Answer {
        self.report(run, "heartbeat", json!({}))
    }

    fn succeed(&self, run: &Value) {
        self.report(run, "finish", json!({ "outcome": "succeeded" }))
            .data();
    }
}

fn job(options: &str) -> Value {
    json!([{ "name": "j", "schedule": "@manual", "options": options }])
}

#[test]
fn a_run_is_claimed_heard_of_and_finished_through_any_node() {
    let cluster = Cluster::start("");
    let token = cluster.token("lock");
    let mut worker = Worker::start(
        cluster.api(1, &token),
        job("retries=1 backoff=1ms params=A=b"),
    );
    cluster.ok("run app:p/j");

    let run = worker.next_run();
    assert_eq!(
        (&run["handler"], &run["params"]),
        (&json!("j"), &json!({ "A": "b" }))
    );
    for (node, output) in [(2, "one\n"), (3, "two\n")] {
        worker.api = cluster.api(node, &token);
        let beat = worker
            .report(&run, "heartbeat", json!({ "output": output }))
            .data();
        assert!(
            beat["stop"] == false && beat["safe_for_ms"].as_u64() < Some(2_000),
            "{beat}"
        );
    }
    for _ in 0..2 {
        worker
            .report(
                &run,
                "finish",
                json!({ "outcome": "failed", "error": "no cheese", "output": "three\n" }),
            )
            .data();
    }
    assert_eq!(cluster.ok("logs app:p/j"), "one\ntwo\nthree\n");
    worker.heartbeat(&run).refused(410, "the run has ended");

    let retry = worker.next_run();
    assert_eq!(
        (&retry["attempt"], &retry["scheduled"]),
        (&json!(2), &run["scheduled"])
    );
    worker.succeed(&retry);
    assert_eq!(cluster.run_with("app:p/j", "failed")["reason"], "no cheese");
    assert_eq!(cluster.rows("runs").len(), 2);
}

#[test]
fn a_run_whose_answer_was_lost_comes_again_on_another_node_and_only_then() {
    let mut cluster = Cluster::start("");
    let (token, first) = (cluster.token("lock"), cluster.follower());
    let mut worker = Worker::start(
        cluster.api(first, &token),
        json!([{ "name": "j", "schedule": "@yearly" }]),
    );
    cluster.ok("run app:p/j");

    let unheard = until("it is granted", || {
        worker.send_claim()["runs"].get(0).cloned()
    });
    cluster.kill(first);
    cluster.run_with("app:p/j", "unreachable");
    worker.api = cluster.api(cluster.leader(), &token);
    assert_eq!(worker.next_run()["token"], unheard["token"]);
    assert_eq!(worker.claim().len(), 0);
    worker.succeed(&unheard);
    cluster.run_with("app:p/j", "succeeded");
}

#[test]
fn a_heartbeat_says_when_to_stop_and_the_lock_is_held_until_the_finish() {
    let cluster = Cluster::start("");
    let mut worker = Worker::start(cluster.api(1, &cluster.token("lock")), job("timeout=3s"));
    for outcome in ["killed", "timed-out"] {
        cluster.ok("run app:p/j");
        let run = worker.next_run();
        if outcome == "killed" {
            worker.api.send("POST /v1/jobs/app:p%2Fj/kill", "").data();
        }
        wait("it is told to stop", || {
            worker.heartbeat(&run).data()["stop"] == true
        });

        cluster.ok(&format!("fence app:p/j {}", run["token"]));
        worker
            .report(&run, "finish", json!({ "outcome": "stopped" }))
            .data();
        assert_eq!(cluster.run_with("app:p/j", outcome)["token"], run["token"]);
    }
}

#[test]
fn a_run_without_heartbeats_is_lost_although_its_worker_goes_on_and_a_late_result_counts() {
    let cluster = Cluster::start("");
    let mut worker = Worker::start(cluster.api(1, &cluster.token("lock")), job(""));
    cluster.ok("run app:p/j");
    let forgotten = worker.next_run();
    wait("it is lost", || {
        worker.claim().is_empty() && cluster.rows("runs")[0]["outcome"] == "lost"
    });

    worker
        .heartbeat(&forgotten)
        .refused(410, "the run has ended");
    worker.succeed(&forgotten);
    assert_eq!(
        cluster.run_with("app:p/j", "succeeded")["token"],
        forgotten["token"]
    );
}

#[test]
fn a_run_that_was_unreachable_goes_on_with_its_next_heartbeat() {
    let cluster = Cluster::start("");
    let jobs = json!([{ "name": "j", "schedule": "@yearly" }]);
    let mut worker = Worker::start(cluster.api(1, &cluster.token("lock")), jobs);
    cluster.ok("run app:p/j");
    let run = worker.next_run();

    cluster.run_with("app:p/j", "unreachable");
    assert_eq!(worker.heartbeat(&run).data()["stop"], false);
    cluster.run_with("app:p/j", "running");
}

#[test]
fn items_are_spread_and_a_firing_that_meets_a_run_is_skipped() {
    let cluster = Cluster::start("");
    let token = cluster.token("lock");
    let mut worker = Worker::start(cluster.api(1, &token), job("each=x"));
    cluster.ok("run app:p/j");
    let listing = worker.next_run();
    assert_eq!(listing["lists_items"], true);
    worker
        .report(
            &listing,
            "finish",
            json!({ "outcome": "succeeded", "items": ["a", "b"] }),
        )
        .data();
    let mut items = [(); 2].map(|()| {
        let run = worker.next_run();
        worker.succeed(&run);
        run["item"].as_str().unwrap().to_owned()
    });
    items.sort();
    assert_eq!(items, ["a", "b"]);

    let mut worker = Worker::start(
        cluster.api(2, &token),
        json!([{ "name": "tick", "schedule": "* * * * * *" }]),
    );
    let long = worker.next_run();
    wait("a firing is skipped", || {
        worker.heartbeat(&long).data();
        worker.claim().is_empty() && cluster.ok("runs app:p/tick").contains("skipped")
    });
}

#[test]
fn only_its_program_reports_on_a_run_and_bad_claims_say_why() {
    let cluster = Cluster::start("");
    let mut worker = Worker::start(cluster.api(1, &cluster.token("lock")), job(""));
    worker.claim["lease"] = "1m".into();
    cluster.ok("run app:p/j");
    let run = worker.next_run();

    for token in [
        cluster.ok("token create other --scope lock"),
        cluster.team("a", ""),
    ] {
        let stranger = Worker {
            api: cluster.api(1, token.trim()),
            claim: worker.claim.clone(),
        };
        stranger.heartbeat(&run).refused(410, "the run has ended");
        stranger
            .report(&run, "finish", json!({ "outcome": "failed" }))
            .refused(410, "the run has ended");
    }
    worker
        .report(
            &run,
            "finish",
            json!({ "outcome": "succeeded", "items": ["a"] }),
        )
        .refused(400, "no `each=`");
    cluster.run_with("app:p/j", "running");

    for (field, value, words) in [
        ("cursor", json!("x"), "the cursor is not valid"),
        ("wait", json!("2m"), "at most 1m"),
        ("lease", json!("1ms"), "use 1s to 1h"),
        ("max_running", json!(0), "out of range"),
        ("worker", json!("a/b"), "has a slash"),
        ("jobs", job("timout=1s"), "did you mean `timeout`"),
    ] {
        let mut claim = worker.claim.clone();
        claim[field] = value;
        worker
            .api
            .send("POST /v1/programs/p/claim", &claim.to_string())
            .refused(400, words);
    }
}

#[test]
fn no_process_takes_the_name_of_a_teams_worker() {
    let cluster = Cluster::start("");
    let _worker = Worker::start(cluster.api(1, &cluster.team("a", "")), job(""));
    let name = cluster.json("status")["programs"][0]["name"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();

    let serves = Serves {
        file: "app:a".into(),
        ..Serves::default()
    }
    .into();
    let applicant = Applicant::Program {
        name,
        epoch: Default::default(),
        profile: Default::default(),
        serves,
    };
    let request = LeaseRequest::Open(Open::new(applicant, Duration::from_secs(1)));
    let remote = Remote::new(
        [cluster.address(1)],
        Credential::Token(cluster.token("lock").parse().unwrap()),
    )
    .unwrap();
    assert!(matches!(
        block_on(remote.ask(Submit { request })),
        Err(Error::Forbidden(_))
    ));
}
