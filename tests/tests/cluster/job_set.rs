//! Changing jobs.

use std::{fs, io::Write, os::unix::fs::symlink};

use onecron_tests::*;
use rustix::process::Signal;

use crate::TICK;

fn idle(names: &str) -> String {
    names
        .split(' ')
        .map(|name| format!("[{name}]\n{NEVER} echo {name}\n"))
        .collect()
}

fn names(cluster: &Cluster) -> String {
    cluster
        .rows("jobs")
        .iter()
        .map(|job| job["name"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

#[track_caller]
fn becomes(cluster: &Cluster, wanted: &str) {
    wait(&format!("the jobs are {wanted}"), || {
        names(cluster) == wanted
    });
}

#[test]
fn edits_renames_and_sighup_are_picked_up() {
    let cluster = Cluster::start(&idle("a"));
    cluster.write_jobs(2, &idle("b"));
    becomes(&cluster, "b");
    cluster.write("etc2/new", &cluster.cron_text(&idle("c")));
    fs::rename(cluster.path("etc2/new"), cluster.path("etc2/jobs.cron")).unwrap();
    becomes(&cluster, "c");
    cluster.write_jobs(2, &idle("d"));
    cluster.signal(cluster.pid(2), Signal::HUP);
    becomes(&cluster, "d");
}

#[test]
fn a_directory_follows_a_config_maps_swap_and_reports_what_it_ignores() {
    let mut cluster = Setup::flags("--jobs volume").prepare("");
    let publish = |cluster: &Cluster, version: &str, files: &[(&str, &str)]| {
        for (name, jobs) in files {
            cluster.write(
                &format!("volume/..{version}/{name}"),
                &idle(jobs).replace('[', "# onecron: name=").replace(']', ""),
            );
        }

        symlink(format!("..{version}"), cluster.path("volume/..data_tmp")).unwrap();
        fs::rename(
            cluster.path("volume/..data_tmp"),
            cluster.path("volume/..data"),
        )
        .unwrap();
        files.iter().for_each(|(name, _)| {
            drop(symlink(
                format!("..data/{name}"),
                cluster.path(&format!("volume/{name}")),
            ))
        });
    };

    publish(
        &cluster,
        "1",
        &[("one", "a b"), ("two.cron", "c"), ("notes.txt", "x")],
    );
    cluster.start_all();
    becomes(&cluster, "a b c");
    cluster.says("status", "notes.txt: the file is ignored");
    cluster.ok("run b --wait");

    publish(&cluster, "2", &[("one", "a"), ("two.cron", "b d")]);
    becomes(&cluster, "a b d");
    assert_eq!(
        cluster.rows("runs b").len(),
        1,
        "a job keeps its history in another file"
    );
    fs::remove_file(cluster.path("volume/two.cron")).unwrap();
    becomes(&cluster, "a");
}

#[test]
fn a_broken_empty_missing_or_half_written_file_changes_nothing() {
    let mut cluster = Cluster::start(&idle("a b"));
    let whole = cluster.cron_text(&idle("a b"));
    for (text, words) in [
        ("", "empty or cut short"),
        (&whole[..whole.len() - 3], "ends in the middle of a line"),
        (&whole[..whole.find('#').unwrap()], "empty or cut short"),
        (
            "61 * * * * true\n",
            "jobs.cron:1: minute 61 is out of range",
        ),
    ] {
        cluster.write("etc1/jobs.cron", text);
        cluster.says("status", words);
        assert_eq!(cluster.ok("export jobs.cron"), whole);
    }

    cluster.stop([1]);
    cluster.up([1]);
    cluster.says("status", "minute 61");
    fs::remove_file(cluster.path("etc1/jobs.cron")).unwrap();
    cluster.says("status", "cannot read it");

    // A writer that stalls after a whole line, for longer than a change takes to be noticed.
    let longer = cluster.cron_text(&idle("a b c"));
    let (head, tail) = longer.split_at(longer.find("# onecron: name=b").unwrap());
    let mut file = fs::File::create(cluster.path("etc1/jobs.cron")).unwrap();
    file.write_all(head.as_bytes()).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(2_500));
    assert_eq!(names(&cluster), "a b");
    file.write_all(tail.as_bytes()).unwrap();
    drop(file);
    becomes(&cluster, "a b c");
}

#[test]
fn a_stale_slow_or_new_node_never_rolls_jobs_back() {
    let mut cluster = Cluster::start(&idle("a"));
    for version in ["b", "c"] {
        cluster.write_jobs(1, &idle(version));
        becomes(&cluster, version);
    }

    cluster.stop([2]);
    cluster.up([2]);
    cluster.write_jobs(3, &idle("b"));
    cluster.write_jobs(4, &idle("a"));
    cluster.set_flags(4, "--jobs etc4/jobs.cron");
    cluster.up([4]);
    (2..=4).for_each(|node| {
        drop(cluster.says("status", &format!("drift: n{node}'s copy of jobs.cron")))
    });
    assert_eq!(names(&cluster), "c");

    (2..=4).for_each(|node| cluster.write_jobs(node, &idle("c")));
    cluster.says("status", "healthy");
    cluster.write_jobs(3, &idle("d"));
    becomes(&cluster, "d");
}

#[test]
fn a_refused_edit_can_be_mended_while_the_job_set_changes() {
    let cluster = Cluster::start(&idle("a"));
    cluster.write_jobs(1, &idle("b"));
    becomes(&cluster, "b");
    cluster.write_jobs(3, &idle("c"));
    cluster.logs(3, "the change is not taken");

    let mut editor = fs::File::create(cluster.path("etc3/jobs.cron")).unwrap();
    std::io::Write::write_all(&mut editor, cluster.cron_text(&idle("b")).as_bytes()).unwrap();
    cluster.write_jobs(2, &idle("b"));
    // The node looks at the job set once a second, and must do so before the file is closed.
    std::thread::sleep(std::time::Duration::from_secs(2));
    drop(editor);
    cluster.says("status", "healthy");
}

#[test]
fn the_same_file_under_another_name_does_not_double_its_jobs() {
    let mut cluster = Cluster::start(&format!("{NEVER} true"));
    fs::copy(cluster.path("etc1/jobs.cron"), cluster.path("copy.cron")).unwrap();
    cluster.set_flags(4, "--jobs copy.cron");
    cluster.up([4]);
    cluster.says("status", "drift: n4's copy of copy.cron");
    cluster
        .cli("apply copy.cron")
        .expect(1, "no file named `copy.cron`; it has jobs.cron");
    assert_eq!(cluster.rows("jobs").len(), 1);
}

#[test]
fn an_edit_keeps_the_lock_and_history_and_creates_no_past_firing() {
    let line =
        |schedule, word| format!("{schedule} {{mark}} {word}; until [ -e go ]; do sleep 0.1; done");
    let cluster = Cluster::start(&line(NEVER, "old"));
    cluster.ok(&format!(
        "run {}",
        cluster.rows("jobs")[0]["name"].as_str().unwrap()
    ));
    let token = cluster.run_with("sleep", "running")["token"].clone();
    cluster.set_jobs(&line(NEVER, "new"));
    let edited = now() as i64;
    cluster.set_jobs(&line("* * * * * *", "new"));
    cluster.run_with("sleep", "skipped");
    assert_eq!(
        (
            cluster.rows("locks")[0]["token"].clone(),
            cluster.marks().len()
        ),
        (token.clone(), 1)
    );

    cluster.write("go", "");
    wait("the new command runs", || {
        cluster.marks().iter().any(|mark| mark.note == "new")
    });
    let runs = cluster.rows("runs sleep");
    assert_eq!(runs.last().unwrap()["token"], token);
    assert!(
        runs[..runs.len() - 1]
            .iter()
            .all(|run| seconds(run["scheduled"].as_str().unwrap()) > edited)
    );
    cluster.ok("audit");
}

#[test]
fn apply_previews_replaces_and_round_trips_with_export() {
    let cluster = Cluster::start(&idle("a b c"));
    cluster.write(
        "jobs.cron",
        &cluster.cron_text(&format!("{}[b]\n@daily echo b\n{TICK}", idle("a"))),
    );
    let preview = cluster.json("apply jobs.cron --dry-run");
    let listed = |kind: &str| {
        (
            preview[kind][0]["name"].as_str().unwrap(),
            preview[kind][0]["next"].is_string(),
        )
    };

    assert_eq!(
        ["added", "changed", "removed"].map(listed),
        [("tick", true), ("b", true), ("c", true)]
    );
    assert_eq!(names(&cluster), "a b c");
    cluster
        .cli("apply jobs.cron")
        .expect(0, "1 added, 1 changed, 1 removed, 1 unchanged");
    cluster.marked("tick", 1);

    cluster.write("system", "A=1\r\n@daily root echo $A");
    cluster.ok("apply system --system --as other");
    let exported = cluster.ok("export");
    cluster.write("all.txt", &exported);
    cluster
        .cli("apply all.txt")
        .expect(0, "0 added, 0 changed, 0 removed, 4 unchanged");
    assert_eq!(cluster.ok("export"), exported);

    cluster.write("jobs.cron", "");
    cluster.cli("apply jobs.cron").expect(1, "--allow-empty");
    cluster.write("jobs.cron", "# onecron: name=x after=y\n@after true\n");
    cluster
        .cli("apply jobs.cron")
        .expect(1, "jobs.cron:2: `after=y` names no job");
    assert_eq!(cluster.ok("export"), exported);
}

fn directory_of(cluster: &Cluster, node: usize, files: &[(&str, &str)]) {
    for (name, text) in files {
        cluster.write(&format!("etc{node}/{name}"), text);
    }
}

const DIRECTORIES: &[&str] = &["--jobs etc1", "--jobs etc2", "--jobs etc3"];

#[test]
fn a_copy_under_another_name_never_runs_however_often_it_restarts_or_is_edited() {
    let mut cluster = Cluster::start(&format!("{NEVER} echo v1"));
    fs::rename(
        cluster.path("etc3/jobs.cron"),
        cluster.path("etc3/copy.cron"),
    )
    .unwrap();
    cluster.set_flags(3, "--jobs etc3/copy.cron");
    for _ in 0..2 {
        cluster.stop([3]);
        cluster.up([3]);
        cluster.says(
            "status",
            "n3: copy.cron:4: this job is already at jobs.cron:4",
        );
    }

    cluster.write(
        "etc3/copy.cron",
        &cluster.cron_text(&format!("{NEVER} echo v2")),
    );
    cluster.says("status", "taken for a copy of jobs.cron");
    cluster
        .cli("apply etc1/jobs.cron --as other.cron")
        .expect(1, "would run twice");
    assert_eq!(cluster.rows("jobs").len(), 1);
}

#[test]
fn a_node_that_was_down_does_not_bring_back_a_reverted_file() {
    let mut cluster = Cluster::start(&idle("good"));
    cluster.stop([3]);
    cluster.set_jobs(&idle("bad"));
    cluster.ok("rollback jobs.cron");

    cluster.up([3]);
    cluster.says("status", "n3: jobs.cron: the change is not taken");
    assert_eq!(names(&cluster), "good");
}

#[test]
fn a_hotfix_outlasts_one_nodes_edit_and_gives_way_to_a_deploy() {
    let hook = HttpServer::start(|_| 200);
    let jobs = |name: &str| format!("[{name} notify={}]\n{NEVER} echo {name}\n", hook.url());
    let cluster = Cluster::start(&jobs("old"));
    cluster.write("jobs.cron", &cluster.cron_text(&jobs("hotfix")));
    cluster.ok("apply jobs.cron");

    cluster.write_jobs(1, &format!("# a comment\n{}", jobs("old")));
    cluster.says("status", "only 1 of the 3 nodes with the file have it");
    cluster.logs(1, "the change is not taken");
    wait("both alerts have come", || {
        let bodies = String::from_iter(hook.requests().into_iter().map(|request| request.body));
        bodies.contains("old was removed") && bodies.contains("on n1 was not taken")
    });
    assert_eq!(names(&cluster), "hotfix");

    cluster.set_jobs(&jobs("new"));
    cluster.says("status", "healthy");
}

#[test]
fn a_file_is_removed_or_renamed_only_when_most_nodes_have_done_so() {
    let mut cluster = Setup::each(DIRECTORIES).prepare("");
    let billing = format!("{NEVER} bill\n");
    (1..=3).for_each(|node| directory_of(&cluster, node, &[("billing.cron", &billing)]));
    cluster.start_all();
    cluster.says("status", "jobs     1");
    let rename = |node: usize| {
        let path = |name| cluster.path(&format!("etc{node}/{name}"));
        fs::rename(path("billing.cron"), path("bills.cron")).unwrap();
    };
    let file = || Vec::from_iter(cluster.rows("jobs").iter().map(|job| job["file"].clone()));
    // A node's first look at its files comes a moment after its start.
    (1..=3).for_each(|node| cluster.logs(node, "the cluster knows this node's cron files"));

    rename(1);
    cluster.says(
        "status",
        "only 1 of the 3 nodes that had the file have removed it",
    );
    assert_eq!(file(), ["billing.cron"]);
    rename(2);
    wait("it is renamed", || file() == ["bills.cron"]);
}

#[test]
fn a_job_set_that_is_not_valid_never_enters_the_log() {
    let followers =
        String::from_iter((0..10_000).map(|n| format!("[f{n} after=first]\n@after true\n")));
    let cluster = Setup::default()
        .alone()
        .start(&format!("{TICK}{}{followers}", idle("first")));
    let changes = || cluster.rows("history").len();
    let (before, size) = (changes(), || {
        Ran::of(&mut cluster.shell("du -sk data1"))
            .stdout
            .split('\t')
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    });
    let stored = size();

    (1..=3).for_each(|node| {
        cluster.write_jobs(node, &format!("{TICK}{}{followers}", idle("renamed")))
    });
    cluster.says("status", "`after=first` names no job");
    cluster.let_run("tick", 4);
    assert!(assert_each_once(&cluster.marks()).is_empty());
    assert!(
        changes() == before && size() < stored + 200,
        "the log has grown"
    );
}
