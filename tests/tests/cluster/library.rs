//! What the Rust library offers beyond starting jobs and taking locks.

use std::{
    sync::{Arc, Barrier, mpsc},
    time::Duration,
};

use onecron_client::{
    AccessToken, Client, Error, Job, LockRequest, NotGranted, OnLost, Overlap, blocking,
};
use onecron_tests::*;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug)]
struct Billing(std::io::Error);

impl std::fmt::Display for Billing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("cannot bill")
    }
}

impl std::error::Error for Billing {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

#[test]
fn output_and_an_errors_causes_are_in_the_logs_and_typed_options_count() {
    let cluster = Cluster::start("");
    let job = Job::new("bill", "@manual", |run| async move {
        run.println("starting");
        run.stopping().await;
        Err(Billing(std::io::Error::other("the bank is closed")).into())
    });
    let job = job
        .options("missed=skip")
        .timeout(Duration::from_mins(5))
        .overlap(Overlap::Replace)
        .on_lost(OnLost::Retry)
        .grace(PATIENCE * 9);
    let _running = block_on(cluster.client().program("p").job(job).start()).unwrap();

    cluster.ok("run app:p/bill");
    cluster.says("logs bill", "starting\n");
    cluster.ok("kill app:p/bill");
    cluster.run_with("bill", "killed");
    assert_eq!(
        cluster.ok("logs bill"),
        "starting\nerror: cannot bill\ncaused by: the bank is closed\n"
    );

    let options = cluster.json("show bill")["options"].clone();
    let given = options
        .as_array()
        .unwrap()
        .iter()
        .filter(|option| option["source"] == "job");
    let given = Vec::from_iter(given.map(|option| option["value"].as_str().unwrap()));
    assert_eq!(given, ["replace", "skip", "5m", "retry"]);
}

#[test]
fn a_blocking_job_keeps_its_lock_past_its_grace_until_it_returns() {
    let cluster = Cluster::start("");
    let client = blocking::Client::new(cluster.client()).unwrap();
    let step = Arc::new(Barrier::new(2));
    let own_step = step.clone();
    let job = Job::blocking("crunch", "@manual", move |run| {
        wait("it is told to stop", || run.is_stopping());
        own_step.wait();
        own_step.wait();
        Ok(())
    });
    let job = job
        .timeout(Duration::from_millis(100))
        .grace(Duration::ZERO);
    let running = client.start(client.program("p").job(job)).unwrap();

    cluster.ok("run app:p/crunch");
    step.wait();
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(cluster.rows("runs crunch")[0]["outcome"], "running");
    step.wait();
    cluster.run_with("crunch", "timed-out");
    running.stop(PATIENCE);
}

#[test]
fn a_program_whose_token_is_revoked_is_told() {
    let cluster = Cluster::start("");
    let client = Client::new(
        [cluster.address(1)],
        cluster.token("lock").parse::<AccessToken>().unwrap(),
    )
    .unwrap();
    let (tell, told) = mpsc::channel();
    let program = client
        .program("p")
        .on_failure(move |error| tell.send(error.to_string()).unwrap());
    let running = block_on(
        program
            .job(Job::new("j", "@daily", |_| async { Ok(()) }))
            .start(),
    )
    .unwrap();
    assert_eq!(
        (running.health(), block_on(client.health())),
        (Ok(()), Ok(()))
    );

    cluster.ok("token revoke lock");
    assert!(told.recv_timeout(PATIENCE).unwrap().contains("revoked"));
    for error in [
        block_on(running.failed()),
        running.health().unwrap_err(),
        block_on(client.health()).unwrap_err(),
    ] {
        assert!(matches!(error, Error::Unauthenticated(_)), "{error:?}");
    }
}

#[test]
fn a_lock_has_slots_and_followers_see_who_leads() {
    let mut cluster = Cluster::start("");
    let client = blocking::Client::new(cluster.client().with_lease(PATIENCE)).unwrap();
    let slot = || LockRequest::new("pool").slots(2);
    let [first, second] = [(); 2].map(|()| client.lock_with(slot()).unwrap().unwrap());
    assert_eq!(
        client.lock_with(slot()).unwrap().err(),
        Some(NotGranted::Held)
    );
    assert_eq!(client.fence("pool", second.token()), Ok(true));
    cluster
        .cli("lock pool --slots 2 -- true")
        .expect(75, "is held");
    cluster.ok("lock pool --slots 3 -- true");

    let mut waiter = Background::of(&mut cluster.command("lock pool --slots 2 --wait 1m -- true"));
    wait("it waits", || cluster.json("locks pool")[0]["waiting"] == 1);
    second.release();
    assert_eq!(waiter.exit_code(), Some(0));

    assert_eq!(client.holder("leader"), Ok(None));
    let _leader = client
        .lock_with(LockRequest::new("leader").label("10.0.0.7:80"))
        .unwrap()
        .unwrap();
    assert_eq!(
        client.holder("leader").unwrap().unwrap().label.unwrap(),
        "10.0.0.7:80"
    );
    cluster.says("locks leader", "10.0.0.7:80");

    cluster.stop([2, 3]);
    assert!(matches!(
        first.release_within(Duration::from_millis(300)),
        Err(Error::Unavailable(_))
    ));
}

#[test]
fn work_under_a_hold_keeps_its_lock_after_a_stop_and_after_its_runtime_is_gone() {
    let cluster = Cluster::start("");
    for name in ["stopped", "abandoned"] {
        let (hand_out, held) = mpsc::channel();
        let job = Job::new(name, "@manual", move |run| {
            hand_out.send((run.hold(), run)).unwrap();
            async { Ok(()) }
        });
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let program = cluster
            .client()
            .with_lease(Duration::from_secs(2))
            .program(name);
        let running = runtime
            .block_on(program.job(job.grace(Duration::ZERO)).start())
            .unwrap();
        cluster.ok(&format!("run app:{name}/{name}"));
        let (hold, run) = held.recv_timeout(PATIENCE).unwrap();

        if name == "stopped" {
            runtime.block_on(running.stop(Duration::ZERO));
        } else {
            drop(runtime);
        }
        // Longer than the lease.
        std::thread::sleep(Duration::from_secs(4));
        assert!(run.is_stopping());
        cluster.ok(&format!("fence app:{name}/{name} {}", run.token));
        drop(hold);
        cluster.run_with(name, "killed");
    }
}
