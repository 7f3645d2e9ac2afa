//! What a team can do, and what it gets of the cluster.

use onecron_tests::*;

fn one_node(flags: &'static str) -> Setup {
    Setup {
        voters: Some(1),
        ..Setup::flags(flags)
    }
}

#[test]
fn a_team_applies_runs_and_pauses_its_own_jobs_as_its_user_on_its_nodes() {
    let hook = HttpServer::start(|_| 200);
    let cluster = Setup::each(&["", "--tag pool=a"]).start("[other]\n@daily true");
    let token = cluster.team(
        "a",
        &format!("--tag pool=a --max-jobs 3 --notify {}", hook.url()),
    );
    cluster
        .apply_as(
            &token,
            "PASSWORD=hunter2\n[who]\n@manual id -un\n[bad]\n@manual false",
        )
        .expect(0, "2 added");

    for _ in 0..3 {
        cluster
            .cli_as(&token, "run who --wait")
            .expect(0, &plain_user());
    }
    assert!(
        cluster
            .rows("runs a/who")
            .iter()
            .all(|run| run["node"] == "n2")
    );
    cluster.cli_as(&token, "run bad");
    assert!(
        until("the team is told", || hook.requests().pop())
            .body
            .contains("a/bad failed")
    );
    cluster
        .apply_as(&token, &crate::many(4, "", "@manual true"))
        .expect(1, "it may have 3");

    cluster.cli_as(&token, "pause --all").expect(0, "");
    assert_eq!(cluster.json("status")["paused"], 2);
    cluster.ok("pause --all");
    cluster
        .cli_as(&token, "resume --all")
        .expect(0, "resumed 0 jobs");
    assert_eq!(cluster.json("status")["paused"], 3);

    let reader = cluster.ok("token create pr --team a --scope read");
    cluster.write(
        "jobs",
        &cluster.cron_text("PASSWORD=new\n[who]\n@manual id -un"),
    );
    let trial = cluster
        .cli_as(reader.trim(), "apply jobs --dry-run")
        .expect(0, "1 changed, 1 removed");
    assert!(
        trial.stdout.contains("$PASSWORD") && !trial.stdout.contains("hunter2"),
        "{trial:?}"
    );
    cluster
        .cli_as(reader.trim(), "apply jobs")
        .expect(1, "needs the scope apply");
    cluster
        .cli_as(&token, "apply jobs --dry-run")
        .expect(0, "hunter2");
}

#[test]
fn a_team_is_made_changed_and_removed_without_taking_or_breaking_anything() {
    let cluster = one_node("").start("[taken/job]\n@daily true");
    cluster
        .cli("team create taken")
        .expect(1, "`taken/job` would become the team's");
    cluster
        .cli("team create a --user root")
        .expect(1, "cannot be a team's user");
    cluster.ok("team create web");
    cluster.write("jobs", "@daily true\n");
    cluster
        .cli("apply jobs --as web/jobs")
        .expect(1, "may not run commands");
    cluster
        .cli("apply jobs --as wbe/jobs")
        .expect(1, "there is no team `wbe`");
    cluster
        .cli("token create x --team web --scope admin")
        .expect(1, "cannot have the scope admin");
    cluster.write("outside", "# onecron: name=web/job\n@daily true\n");
    cluster
        .cli("apply outside --as outside")
        .expect(1, "belongs to the team web");

    let token = cluster.team("a", "");
    cluster
        .apply_as(&token, "[job]\n@manual true")
        .expect(0, "");
    cluster.write(
        "sly",
        "# onecron file: name=free system\n@daily root true\n",
    );
    cluster
        .cli("apply sly --as a/jobs")
        .expect(1, "may not run jobs as `root`");
    cluster
        .cli("team create a --replace")
        .expect(1, "may not run commands");
    cluster.ok(&format!(
        "team create a --replace --user {} --tag gone",
        plain_user()
    ));
    cluster.says("status", "no node has one of its team's tags");

    cluster.cli("team remove a").expect(1, "still has a/jobs");
    cluster.ok("apply --delete a/jobs");
    cluster.ok("team remove a");
    cluster.cli_as(&token, "jobs").expect(1, "has been revoked");
}

#[test]
fn a_folder_counts_once_there_is_a_team_of_its_name() {
    let cluster = one_node("--jobs etc1").start("");
    cluster.write("etc1/a/nightly", &cluster.cron_text("[job]\n@manual true"));
    cluster.says("status", "a folder must have the name of a team");
    cluster.team("a", "");
    cluster.says("jobs", "a/job");
    cluster.write(
        "etc1/a/nightly",
        &cluster.cron_text("[next]\n@manual false"),
    );
    cluster.says("jobs", "a/next");
    cluster.write("etc1/a/refused", "# onecron: user=root\n@daily true\n");
    cluster.says("status", "may not run jobs as");
    cluster.write("etc1/other", "# onecron: name=other\n@daily true\n");
    cluster.says("jobs", "other");
    cluster
        .cli("check etc1 --team a")
        .expect(0, "a/next (a/nightly:");
}

#[test]
fn a_token_expires_is_rotated_and_shows_when_it_was_used() {
    let mut cluster = one_node("").start("");
    let text = |cluster: &Cluster, words: &str| cluster.ok(words).trim().to_owned();
    let first = text(&cluster, "token create ci --scope read --expires 2h");
    assert!(cluster.rows("token list")[0]["last_used"].is_null());
    cluster.cli_as(&first, "jobs").expect(0, "");
    wait("the use is noted", || {
        cluster.rows("token list")[0]["last_used"].is_string()
    });

    let second = text(&cluster, "token rotate ci");
    cluster.cli_as(&first, "jobs").expect(1, "not known");
    cluster.outage(3_600);
    let third = text(&cluster, "token rotate ci --grace 10m");
    let work =
        |cluster: &Cluster| [&second, &third].map(|token| cluster.cli_as(token, "jobs").code == 0);
    assert_eq!(work(&cluster), [true, true]);
    cluster.outage(9_000);
    assert_eq!(work(&cluster), [false, true]);
    cluster.outage(11_000);
    cluster.cli_as(&third, "jobs").expect(1, "has expired");
    assert_eq!(cluster.rows("token list")[0]["valid"], false);
}

#[test]
fn a_hundred_thousand_items_delay_another_team_by_under_a_second() {
    let cluster = Setup::flags("--max-running 4 --lease 10s")
        .alone()
        .start("");
    let (big, small) = (cluster.team("big", ""), cluster.team("small", ""));
    cluster
        .apply_as(&big, "[list each='sleep 0.2']\n@manual seq 100000")
        .expect(0, "");
    cluster.cli_as(&big, "run list").expect(0, "");
    wait("the items are being worked on", || {
        cluster
            .rows("runs big/list")
            .iter()
            .filter(|run| run["outcome"] == "succeeded")
            .count()
            > 24
    });

    cluster.apply_as(&small, crate::TICK).expect(0, "");
    let marks = cluster.marked("small/tick", 5);
    assert!(cluster.json("status")["waiting"].as_u64() > Some(99_000));
    // A slot frees at least every 0.2 s.
    assert!(marks.iter().all(|mark| mark.late() < 1.2), "{marks:#?}");
}
