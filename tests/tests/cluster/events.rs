//! The stream of events.

use onecron_tests::*;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

/// Each event up to the one with some words: its id, its kind, and its run's job.
fn listen(api: &Api, route: &str, last_words: &str, meanwhile: impl FnOnce()) -> Vec<[String; 3]> {
    let mut lines = BufReader::new(block_on(api.open(api.head(route, 0).as_bytes()))).lines();
    let mut next_line = || block_on(lines.next_line()).unwrap().unwrap();
    while !next_line().is_empty() {}
    meanwhile();

    let mut events = Vec::new();
    loop {
        let event = Vec::from_iter(
            std::iter::repeat_with(&mut next_line).take_while(|line| !line.is_empty()),
        );
        let field = |name: &str| {
            event
                .iter()
                .find_map(|line| line.strip_prefix(name))
                .unwrap_or_default()
                .to_owned()
        };
        if let Ok(data) = serde_json::from_str::<Value>(&field("data: ")) {
            events.push([
                field("id: "),
                field("event: "),
                data["job"].as_str().unwrap_or_default().into(),
            ]);
        }
        if event.concat().contains(last_words) {
            return events;
        }
    }
}

#[test]
fn a_pause_is_an_event() {
    let cluster = Cluster::start("[a]\n@manual true");
    let api = cluster.api(1, &cluster.token("read"));
    for command in ["pause a", "resume a"] {
        let events = listen(&api, "GET /v1/events", "event: jobs", || {
            drop(cluster.ok(command))
        });
        assert_eq!(events.last().unwrap()[1], "jobs");
    }
}

#[test]
fn a_listener_resumes_on_any_node_and_hears_only_what_it_asks_for() {
    let cluster = Cluster::start(
        "[a1]\n@manual true\n[a2]\n@manual false\n[b]\n@manual true\n[a3]\n@manual true",
    );
    let token = cluster.token("read");
    let run_all = || {
        ["a1", "a2", "b", "a3"]
            .iter()
            .for_each(|job| drop(cluster.cli(&format!("run {job} --wait"))))
    };
    let jobs =
        |events: &[[String; 3]]| Vec::from_iter(events.iter().map(|[_, _, job]| job.clone()));

    let live = listen(
        &cluster.api(1, &token),
        "GET /v1/events?events=ended",
        "a3",
        run_all,
    );
    assert_eq!(jobs(&live), ["a1", "a2", "b", "a3"]);

    let (other, after) = (cluster.api(2, &token), &live[0][0]);
    let resumed = listen(
        &other,
        &format!("GET /v1/events?job=a*&after={after}"),
        "a3",
        || {},
    );
    assert_eq!(jobs(&resumed), ["a2", "a3"]);
    let trouble = listen(
        &other,
        "GET /v1/events?trouble=true&after=0-0",
        "event: jobs",
        || {},
    );
    assert_eq!(jobs(&trouble), ["a2", ""]);

    let unknown = listen(&other, "GET /v1/events?after=999999-0", "reset", || {});
    assert_eq!(unknown[0][1], "reset");
    other
        .get("/v1/events?events=endet")
        .refused(400, "use started,ended");
}
