//! The same work with 2 ms added to each sync, and 1 ms to each direction between two nodes.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::FileExt,
    time::Duration,
};

use onecron_tests::*;

use crate::{
    etcd::Etcd,
    firings,
    locks::{self, Release, Systems},
    postgres::Postgres,
    scaled, table, timed,
};

const SYNC: Duration = Duration::from_millis(2);
const LINK: Duration = Duration::from_millis(1);
const WITH_SLOW_SYNCS: &str = "strace -Df --seccomp-bpf -qq -o /dev/null -e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_exit=2000";

/// The least that a commit can take, in milliseconds: a message to another node, its sync, and its answer.
fn bare_commit() -> f64 {
    const COMMITS: usize = 500;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let relay = Relay::to(listener.local_addr().unwrap().to_string(), LINK);
    std::thread::spawn(move || {
        let (mut leader, file) = (listener.accept().unwrap().0, tempfile::tempfile().unwrap());
        let mut entry = [0; 100];
        while leader.read_exact(&mut entry).is_ok() {
            file.write_all_at(&entry, 0).unwrap();
            file.sync_data().unwrap();
            std::thread::sleep(SYNC);
            leader.write_all(&[1]).unwrap();
        }
    });

    let mut follower = TcpStream::connect(relay.address()).unwrap();
    let commit = |_| {
        follower.write_all(&[1; 100]).unwrap();
        follower.read_exact(&mut [0]).unwrap();
    };
    timed(|| (0..COMMITS).for_each(commit)) / COMMITS as f64
}

pub fn disks_and_links() {
    let setup = Setup {
        wrapper: Some(|_| WITH_SLOW_SYNCS.into()),
        delay: LINK,
        ..Setup::flags("--lease 10s").relayed()
    };
    let systems = Systems {
        cluster: setup.start(""),
        etcd: Etcd::slowed(WITH_SLOW_SYNCS, Some(LINK)),
        _postgres: Postgres::slowed(WITH_SLOW_SYNCS, Some(LINK)),
    };

    let (own, peers) = (systems.own(1, 1, Release::Awaited), systems.peers(1, 1));
    let work = "Slow: lock and release, 1 client";
    table::compare_with_best(work, own, &peers, None);
    let floor = ("two bare commits", 1e3 / (2.0 * bare_commit()));
    table::compare(work, "/s", own, floor, Some(1.0 / 1.15));
    table::compare_with_best(
        "Slow: lock and dropped guard, 1 client",
        systems.own(1, 1, Release::Dropped),
        &peers,
        Some(2.0),
    );
    systems.compare(
        "Slow: lock and release, 64 clients on their own locks",
        64,
        64,
        Some(2.0),
    );
    systems.compare(
        "Slow: lock and release, 64 clients on one lock",
        64,
        1,
        None,
    );

    let theirs = locks::best_compare_and_put(&systems.etcd);
    drop((systems.etcd, systems._postgres));
    table::compare(
        "Slow: in-process jobs",
        "/s",
        firings::in_process_rate(&systems.cluster, scaled(20)),
        ("etcd's compare-and-put", theirs),
        None,
    );
}

pub fn far_apart() {
    let setup = Setup {
        delay: Duration::from_millis(100),
        ..Setup::flags("--lease 10s").relayed()
    };
    let mut cluster = setup.prepare("");
    cluster.start_all();
    table::bound(
        "An every-second job at a 200 ms round trip: the latest firing",
        " ms",
        crate::percentile(&firings::tick(&cluster, scaled(60)), 100),
        1_000.0,
    );
}
