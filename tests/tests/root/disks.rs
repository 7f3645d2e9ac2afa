//! Disks that fill up, stall and lose power.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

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
    cluster.ok(&format!(
        "apply large --as large --addr {}",
        cluster.address(2)
    ));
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
    assert_eq!(cut_power_repeatedly(None), Ok(()));
}

#[test]
#[ignore = "needs root and strace"]
fn without_syncs_the_same_power_cuts_lose_something() {
    let no_syncs = |_| {
        "strace -D -f --seccomp-bpf -qq -o /dev/null -e trace=fdatasync -e inject=fdatasync:retval=0".into()
    };
    assert!(cut_power_repeatedly(Some(no_syncs)).is_err());
}

/// An error says what was lost.
fn cut_power_repeatedly(wrapper: Option<fn(usize) -> String>) -> Result<(), String> {
    let mut cluster = Setup {
        wrapper,
        voters: Some(1),
        flags: "--data disk/data",
        ..Setup::default()
    }
    .prepare("");
    let disk = Disk::mounted_at(cluster.path("disk"));
    let mut acknowledged = Vec::new();
    for round in 0..=12 {
        cluster.spawn(1, cluster.serve(1));
        let has_lost_its_store = |cluster: &mut Cluster| {
            cluster.running().is_empty()
                || cluster.read("log1").matches("founding a cluster").count() > 1
        };
        wait("it answers, or has lost its store", || {
            has_lost_its_store(&mut cluster) || cluster.cli("status").stdout.contains(" active ")
        });
        if has_lost_its_store(&mut cluster) {
            return Err(format!(
                "round {round} lost the store: {}",
                cluster.read("log1")
            ));
        }

        let jobs = cluster.ok("jobs");
        let lost: Vec<_> = acknowledged
            .iter()
            .filter(|name| !jobs.contains(&format!("{name} ")))
            .collect();
        if !lost.is_empty() {
            return Err(format!("round {round} lost {lost:?}"));
        }

        let (stop, pid) = (AtomicBool::new(false), cluster.pid(1));
        let written = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let write = |n: usize| {
                    let (name, padding) = (
                        format!("r{round}w{n}"),
                        padding([20, 2_000, 150_000][n % 3]),
                    );
                    cluster.write(
                        "file",
                        &format!("{padding}# onecron: name={name}\n@yearly true\n"),
                    );
                    // Large files replace each other, to stay within the limit of a job set.
                    let target = if n % 3 == 2 { "large" } else { &name };
                    (cluster.cli(&format!("apply file --as {target}")).code == 0)
                        .then_some((n % 3 != 2).then_some(name))
                };
                (0..)
                    .take_while(|_| !stop.load(SeqCst))
                    .map_while(write)
                    .flatten()
                    .inspect(|_| _ = written.fetch_add(1, SeqCst))
                    .collect::<Vec<_>>()
            });
            // However busy the machine is, each round has something to lose.
            wait("some writes are acknowledged", || {
                written.load(SeqCst) >= 4 || writer.is_finished()
            });
            std::thread::sleep(std::time::Duration::from_millis(97 * round));
            cluster.signal(pid, Signal::KILL);
            stop.store(true, SeqCst);
            acknowledged.extend(writer.join().unwrap());
        });
        cluster.ended(1);
        disk.cut_power();
    }

    assert!(
        acknowledged.len() > 50,
        "only {} writes",
        acknowledged.len()
    );
    Ok(())
}

/// Comments that do not compress.
fn padding(lines: usize) -> String {
    (0..lines)
        .map(|_| format!("# {:08x}\n", fastrand::u32(..)))
        .collect()
}

/// Three nodes, each with a disk of its own. The disks come first, so that they are thawed before the nodes are killed.
fn on_disks(setup: Setup, mebibytes: u64, jobs: &str) -> ([Disk; 3], Cluster) {
    let each = &[
        "--data disk1/data",
        "--data disk2/data",
        "--data disk3/data",
    ];
    let mut cluster = Setup { each, ..setup }.prepare("");
    let disks =
        [1, 2, 3].map(|node| Disk::of_size(cluster.path(&format!("disk{node}")), mebibytes));
    cluster.start_all();
    cluster.set_jobs(jobs);
    (disks, cluster)
}

#[test]
#[ignore = "needs root"]
fn a_stalled_disk_does_not_delay_the_kill_of_a_cut_off_run() {
    let jobs = "[busy]\n* * * * * * while :; do {mark} $$; echo more; sleep 0.05; done\n\
        [short on=every-node]\n* * * * * * echo; sleep 0.5";
    let running = on_disks(Setup::default().relayed(), 512, jobs);
    let (disks, cluster) = &running;

    let first = cluster.marked("busy", 1).remove(0);
    let node = Cluster::number(&first.node);
    disks[node - 1].freeze();
    // Another run on the node ends meanwhile, which is when a record of it would be written.
    cluster.marked("busy", 30);
    cluster.cut(node, true);

    wait("another node runs it", || {
        cluster
            .marks()
            .iter()
            .filter(|mark| mark.node != first.node)
            .count()
            > 10
    });
    assert!(cluster.marks().is_sorted_by_key(|mark| mark.token) && !is_alive(&first.note));
}

#[test]
#[ignore = "needs root"]
fn a_node_with_a_stalled_disk_loses_no_firing_and_no_run_and_says_why() {
    let running = on_disks(Setup::default(), 512, "");
    let (disks, cluster) = &running;

    for pick in [Cluster::follower, Cluster::leader] {
        let node = pick(cluster);
        let mut jobs = format!(
            "[long{node} placement=prefer:n{node}]\n* * * * * * {{mark}} $$; until [ -e go ]; do echo; sleep 0.1; done\n\
             [probe placement=prefer:n{node}]\n{NEVER} true\n"
        );
        // Thirty jobs that fire once each, from the first moment of the stall on.
        let first = now() as i64 + 3;
        jobs.extend(
            (0..30).map(|n| format!("[j{n}]\n{} {{mark}}; echo done\n", once_at(first + n / 5))),
        );
        cluster.write("marks", "");
        cluster.set_jobs(&jobs);
        let long = cluster.marked(&format!("long{node}"), 1).remove(0);

        wait("the first firing is near", || now() > first as f64 - 0.5);
        disks[node - 1].freeze();
        cluster.assert_unfit(node, "has a data disk that has stalled", "stalled disk");
        (0..30).for_each(|n| drop(cluster.marked(&format!("j{n}"), 1)));

        disks[node - 1].thaw();
        cluster.assert_takes_work_again(node, "probe");
        assert!(is_alive(&long.note), "the healthy run was killed");
        assert_eq!(cluster.marks().len(), 31);
        cluster.ok("audit");

        cluster.ok(&format!("pause long{node}"));
        cluster.ok(&format!("kill long{node}"));
        cluster.set_jobs("@yearly true");
    }
}

#[test]
#[ignore = "needs root"]
fn output_gives_way_before_the_store_does() {
    let loud = "[loud on=every-node overlap=allow]\n* * * * * * head -c 3000000 /dev/urandom\n";
    let jobs = (0..8)
        .map(|n| loud.replace("loud", &format!("loud{n}")))
        .collect::<String>();
    let mut running = on_disks(Setup::default().alone(), 200, &jobs);
    let (_, cluster) = &mut running;

    // That is 256 MiB of output for each disk.
    let succeeded =
        |cluster: &Cluster| cluster.ok("runs --limit 1000").matches("succeeded").count();
    wait("the jobs have printed more than the disks hold", || {
        succeeded(cluster) > 3 * 8 * 16
    });
    assert_eq!(cluster.running(), [1, 2, 3]);

    cluster.ok("pause --all");
    cluster.says("status", "healthy");
    cluster.stop_all();
    running.0[0].fill();
    running.1.start_all();
    running.1.says("status", "healthy");
}

#[test]
#[ignore = "needs root"]
fn a_node_whose_disk_is_nearly_full_takes_no_firings_until_there_is_room() {
    let running = on_disks(
        Setup::default(),
        200,
        &format!("[probe placement=prefer:n1]\n{NEVER} true"),
    );
    let (disks, cluster) = &running;

    disks[0].fill_all_but(20);
    cluster.assert_unfit(1, "has a data disk that is nearly full", "full disk");
    cluster.ok("run probe --wait");
    assert_ne!(cluster.rows("runs probe")[0]["node"], "n1");

    disks[0].make_room();
    cluster.assert_takes_work_again(1, "probe");
}

#[test]
#[ignore = "needs strace"]
fn a_cluster_forms_and_fails_over_on_disks_that_take_a_second_to_sync() {
    let slow_syncs = |_| {
        "strace -D -f --seccomp-bpf -qq -o /dev/null -e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_exit=1s".into()
    };
    let setup = Setup {
        wrapper: Some(slow_syncs),
        ..Setup::flags("--lease 30s")
    };
    // The leader may die with the lock, which its long lease would then keep.
    let mut cluster = setup.prepare("[slow overlap=allow]\n@every 5s {mark}");
    (1..=3).for_each(|node| cluster.spawn(node, cluster.serve(node)));
    (1..=3).for_each(|node| cluster.logs(node, "members changed"));
    cluster.marked("slow", 1);

    cluster.kill(cluster.leader());
    cluster.let_run("slow", 2);
    let mut firings = Vec::from_iter(cluster.marks().iter().map(|mark| mark.scheduled));
    firings.sort();
    assert!(firings.is_sorted_by(|one, next| one < next), "{firings:?}");
}
