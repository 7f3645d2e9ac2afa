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

    cluster.write_jobs(1, &idle("z"));
    wait("a node's edit still counts after an apply", || {
        names(&cluster).ends_with(" z")
    });
}
