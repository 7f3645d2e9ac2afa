//! What needs root: a power cut, a full disk, and running jobs as another user. `just test-root` runs these.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use onecron_tests::*;
use rustix::process::Signal;

#[test]
#[ignore = "needs root"]
fn a_full_disk_stops_its_node_with_a_clear_message_and_the_others_carry_on() {
    let mut cluster = Setup::each(&["--data disk/data"]).prepare("[tick]\n* * * * * * {mark}");
    let disk = Disk::mounted_at(cluster.path("disk"));
    cluster.start_all();
    disk.fill();
    cluster.write("large", &format!("{}@yearly true\n", padding(500_000)));
    cluster.ok(&format!("apply large --as large --addr {}", cluster.address(2)));
    assert_eq!(cluster.ended(1), Some(1));
    cluster.logs(1, "the store failed");
    cluster.logs(1, "No space left on device");
    cluster.let_run("tick", 2);
    disk.make_room();
    cluster.up([1]);
    cluster.says("status", "healthy");
    assert_each_once(&cluster.marks());
}

#[test]
#[ignore = "needs root"]
fn a_power_cut_loses_nothing_that_was_acknowledged() {
    let mut cluster = Setup { voters: Some(1), flags: "--data disk/data", ..Setup::default() }.prepare("");
    let disk = Disk::mounted_at(cluster.path("disk"));
    let mut acknowledged = Vec::new();
    for round in 0..=12 {
        cluster.up([1]);
        let jobs = cluster.ok("jobs");
        let lost: Vec<_> = acknowledged.iter().filter(|name| !jobs.contains(&format!("{name} "))).collect();
        assert!(lost.is_empty(), "round {round} lost {lost:?}");

        let (stop, pid) = (AtomicBool::new(false), cluster.pid(1));
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let write = |n: usize| {
                    let (name, padding) = (format!("r{round}w{n}"), padding([20, 2_000, 150_000][n % 3]));
                    cluster.write("file", &format!("{padding}# onecron: name={name}\n@yearly true\n"));
                    // Large files replace each other, to stay within the limit of a job set.
                    let target = if n % 3 == 2 { "large" } else { &name };
                    (cluster.cli(&format!("apply file --as {target}")).code == 0)
                        .then_some((n % 3 != 2).then_some(name))
                };
                (0..).take_while(|_| !stop.load(SeqCst)).map_while(write).flatten().collect::<Vec<_>>()
            });
            std::thread::sleep(std::time::Duration::from_millis(300 + 97 * round));
            cluster.signal(pid, Signal::KILL);
            stop.store(true, SeqCst);
            acknowledged.extend(writer.join().unwrap());
        });
        cluster.ended(1);
        disk.cut_power();
    }
    assert!(acknowledged.len() > 50, "only {} writes", acknowledged.len());
}

#[test]
#[ignore = "needs root"]
fn a_job_runs_as_its_user_with_that_users_groups_and_cannot_read_the_store() {
    struct Account(String);
    impl Drop for Account {
        fn drop(&mut self) {
            drop(Command::new("userdel").args(["-rf", &self.0]).output());
        }
    }
    let Account(user) = &Account(format!("onecron-test-{}", std::process::id()));
    sh(&format!("useradd -m -G daemon,games {user}"));

    let cluster = Setup::flags("--system").start("");
    fs::set_permissions(cluster.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let command = format!("id; pwd; echo $USER $LOGNAME; ls {} 2>/dev/null", cluster.path("data1").display());
    cluster.write("system", &format!("MAILTO=\n# onecron: name=column\n@yearly {user} {command}\n"));
    cluster.write(
        "user",
        &format!("# onecron file: user\nMAILTO=\n# onecron: name=option user={user}\n@yearly {command}\n"),
    );
    for (file, job) in [("system", "column"), ("user", "option")] {
        cluster.ok(&format!("apply {file} --as {file}"));
        let expected = format!("{}/home/{user}\n{user} {user}\n", sh(&format!("id {user}")));
        assert_eq!(cluster.cli(&format!("run {job} --wait")).expect(2, "").stdout, expected);
    }
}

/// The other clock tests inject an offset. This one lies to the whole process.
#[test]
#[ignore = "needs libfaketime"]
fn a_node_under_libfaketime_keeps_to_the_clusters_time() {
    let library = sh("faketime -m -f +0 printenv LD_PRELOAD");
    let mut cluster = Setup::default().alone().prepare("");
    let mut skewed = cluster.serve(1);
    skewed.envs([("LD_PRELOAD", library.trim()), ("FAKETIME", "+1h"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
    cluster.spawn(1, skewed);
    cluster.up([2, 3]);
    cluster.says("status", "the clock of n1 is 1h ahead");
    cluster.set_jobs("[tick]\n* * * * * * {mark}");
    let marks = cluster.marked("tick", 7);
    assert!(assert_each_once(&marks).is_empty() && shares(&marks).len() == 3);
    assert!(marks.iter().all(|mark| (0.0..0.5).contains(&mark.late())), "{marks:#?}");
}

/// Comments that do not compress.
fn padding(lines: usize) -> String {
    (0..lines).map(|_| format!("# {:08x}\n", fastrand::u32(..))).collect()
}
