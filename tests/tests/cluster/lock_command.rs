//! `onecron lock` and `onecron fence`.

use std::{process::Stdio, time::Duration};

use onecron_tests::*;
use rustix::process::Signal;

/// A command under a lock, with its standard output piped.
fn locked(cluster: &Cluster, flags: &str, script: &str) -> Background {
    let mut command = cluster.command(&format!("lock {flags} -- sh -c"));
    Background::of(
        command
            .arg(script)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped()),
    )
}

const HOLD: &str = "sleep 100 & echo $ONECRON_FENCE; echo $!; wait";

#[test]
fn stdio_signals_and_the_exit_code_pass_through() {
    let cluster = Cluster::start("");
    let run = |script| Ran::of(&mut cluster.shell(script));
    let ran = run("echo in | onecron lock x -- sh -c 'cat; echo err >&2; exit 7'");
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (7, "in\n", "err\n"));
    run("onecron lock x -- sh -c 'kill -9 $$'").expect(137, "");
    run("onecron lock x -- absent").expect(127, "cannot run absent");
    run("onecron lock x -- sh -c 'onecron fence x $ONECRON_FENCE'").expect(0, "");
    run("onecron lock x -- onecron lock x -- true").expect(75, "the lock x is held");
    run("echo typed | script -qec \"onecron lock x -- sh -c 'read a; echo got \\$a'\" /dev/null")
        .expect(0, "got typed");

    let mut holder = locked(
        &cluster,
        "x",
        "trap 'exit 3' TERM; echo up; while :; do sleep 0.1; done",
    );
    holder.line();
    holder.signal(Signal::TERM);
    assert_eq!(holder.exit_code(), Some(3));
    assert!(cluster.rows("locks").is_empty());
}

#[test]
fn the_commands_group_is_stopped_when_onecron_is_killed_or_the_lock_is_taken() {
    let cluster = Cluster::start("");
    let [mut killed, mut revoked] = ["a", "b"].map(|name| locked(&cluster, name, HOLD));
    let children = [&mut killed, &mut revoked].map(|holder| (holder.line(), holder.line()).1);
    killed.signal(Signal::KILL);
    cluster.ok("locks release b");
    assert_eq!(revoked.exit_code(), Some(1));
    wait("both groups are gone", || !children.iter().any(is_alive));
    cluster.ok("lock b -- true");
}

#[test]
fn a_holder_stopped_past_its_lease_is_replaced_learns_of_it_and_fails_the_fence() {
    let cluster = Cluster::start("");
    let mut holder = locked(&cluster, "x --lease 2s", HOLD);
    let (token, child) = (holder.line(), holder.line());
    holder.signal(Signal::STOP);
    let mut next = locked(&cluster, "x --wait 30s", HOLD);
    let next_token = next.line();
    assert!(!is_alive(child) && next_token.parse::<u64>().unwrap() > token.parse().unwrap());
    cluster
        .cli(&format!("fence x {token}"))
        .expect(1, "does not hold x");
    cluster.ok(&format!("fence x {next_token}"));
    holder.signal(Signal::CONT);
    assert_eq!(holder.exit_code(), Some(1));
    assert!(
        std::io::read_to_string(holder.0.stderr.take().unwrap())
            .unwrap()
            .contains("the lock x was lost")
    );
}

#[test]
fn a_waiter_whose_lease_ended_gets_an_error_and_runs_nothing() {
    let cluster = Cluster::start("");
    let mut holder = locked(&cluster, "x", HOLD);
    holder.line();
    // One is passed over while it is frozen, and the other is granted the lock and loses it again.
    for granted in [false, true] {
        let mut waiter = locked(&cluster, "x --lease 2s --wait 50s", "echo ran");
        wait("it waits", || cluster.rows("locks x")[0]["waiting"] == 1);
        waiter.signal(Signal::STOP);
        if granted {
            holder.signal(Signal::TERM);
        }

        wait("its lease ends", || {
            let locks = cluster.rows("locks");
            if granted {
                locks.is_empty()
            } else {
                locks[0]["waiting"] == 0
            }
        });
        waiter.signal(Signal::CONT);
        assert_eq!((waiter.exit_code(), &*waiter.line()), (Some(69), ""));
    }
}

#[test]
fn of_three_callers_whose_timers_are_seconds_apart_one_runs_per_period() {
    let cluster = Cluster::start("");
    let start = now();
    let call = |at: f64| {
        std::thread::sleep(Duration::from_secs_f64((start + at - now()).max(0.0)));
        let code = cluster
            .cli("lock report --min-interval 3500ms -- true")
            .code;
        assert!(cluster.rows("locks report")[0]["holder"].is_null());
        code
    };
    assert_eq!(
        [0.0, 1.0, 2.0, 5.0, 6.0, 7.0].map(call),
        [0, 75, 75, 0, 75, 75]
    );
}

#[test]
fn a_minimum_interval_counts_from_a_grant_that_asked_for_none() {
    let cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start("");
    cluster.ok("lock x -- true");
    cluster
        .cli("lock x --min-interval 50m -- true")
        .expect(75, "minimum interval");

    cluster.ok("locks reset x");
    cluster.ok("lock x --min-interval 50m -- true");
}
