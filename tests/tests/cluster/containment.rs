//! A run that is said to be stopped is stopped, with no cgroup and no root. The root suite tries both with those.

use std::process::Stdio;

use onecron_tests::*;
use rustix::process::Signal;

#[test]
fn a_timeout_a_kill_and_a_replacement_end_every_descendant() {
    Escapes::start(Trial::Session).stop_jobs_on_request();
}

#[test]
fn a_lost_lease_a_dead_node_and_a_dead_warden_end_every_descendant() {
    Escapes::start(Trial::Session).stop_jobs_of_failing_nodes();
}

#[test]
fn a_run_whose_keeper_was_killed_is_found_and_ended() {
    Escapes::start(Trial::Session).stop_jobs_whose_keepers_die();
}

#[test]
fn no_descendant_of_a_locked_command_meets_the_next_holder() {
    Escapes::start(Trial::Session).stop_commands_under_locks();
}

#[test]
fn what_a_run_leaves_after_a_normal_end_outlives_later_stops_and_the_node() {
    let daemon = "setsid sh -c 'echo $$ > daemon; while [ -e daemon ]; do echo alive; echo >> beats; sleep 0.1; done' &";
    let jobs = format!("[start]\n{NEVER} {daemon}\n[slow timeout=1s]\n{NEVER} sleep 60");
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start(&jobs);

    cluster.ok("run start --wait");
    cluster.cli("run slow --wait").expect(1, "timed-out");
    cluster.kill(1);
    cluster.up([1]);

    let beats = cluster.read("beats").len();
    wait("it prints on", || cluster.read("beats").len() > beats + 3);
}

#[test]
fn a_job_that_suspends_or_signals_its_keeper_is_stopped_all_the_same() {
    let job = format!(
        "[rude timeout=1s]\n{NEVER} kill -TERM $PPID; kill -STOP $PPID; {{mark}} $$; sleep 60"
    );
    let cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start(&job);
    cluster.cli("run rude --wait").expect(1, "timed-out");
    assert!(!is_alive(&cluster.marks()[0].note));
}

#[test]
fn the_timeout_and_a_kill_cover_an_env_file_that_never_answers() {
    let jobs = format!(
        "[timed timeout=2s env-file={{dir}}/fifo]\n{NEVER} {{mark}}\n[endless env-file={{dir}}/fifo]\n{NEVER} {{mark}}"
    );
    let cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .start(&jobs);
    Ran::of(&mut cluster.shell("mkfifo fifo")).expect(0, "");

    cluster.ok("run timed");
    cluster.ok("run endless");
    cluster.run_with("timed", "timed-out");
    cluster.ok("kill endless");
    assert!(cluster.marks().is_empty());

    let _writer = Background::of(&mut cluster.shell("echo A=b > fifo"));
    cluster.ok("run endless --wait");
}

#[test]
fn a_job_inherits_only_the_three_standard_descriptors() {
    let mut cluster = Setup {
        voters: Some(1),
        ..Setup::default()
    }
    .prepare("");
    cluster.write_program(
        "with-descriptors",
        "#!/bin/sh\nexec \"$@\" 3<secret 9<secret\n",
    );
    cluster.write_program(
        "bin/sendmail",
        "#!/bin/sh\ncat <&3 > mailer.new 2>&1; env >> mailer.new; mv mailer.new mailer\n",
    );
    cluster.spawn(
        1,
        through(
            cluster.path("with-descriptors").to_str().unwrap(),
            cluster.serve(1),
        ),
    );
    cluster.logs(1, "ready");

    cluster.set_jobs(&format!("MAILTO=ops\n[list]\n{NEVER} ls /proc/$$/fd; true"));
    assert_eq!(cluster.ok("run list --wait"), "0\n1\n2\n");

    let seen = until("the mailer has run", || {
        Some(cluster.read("mailer")).filter(|seen| !seen.is_empty())
    });
    assert!(
        !seen.contains(&cluster.read("secret")) && !seen.contains("ONECRON_SECRET_FILE"),
        "{seen}"
    );
}

#[test]
fn a_shell_under_a_lock_has_the_terminal_and_gives_it_back() {
    let cluster = Cluster::start("");
    cluster.write(
        "session",
        "onecron lock x -- bash --norc -i\nread typed; echo \"after $typed\"\n",
    );
    let mut script = cluster.program("script");
    script
        .args(["-qec", "sh session", "/dev/null"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut terminal = Background::of(&mut script);
    let mut keyboard = terminal.0.stdin.take().unwrap();
    let mut press = |keys: &str| std::io::Write::write_all(&mut keyboard, keys.as_bytes()).unwrap();

    // The shell puts this in a process group of its own, and passes the terminal on to that.
    press("sh -c 'echo $$ > job; read word; echo $word > heard; exec sleep 600'\n");
    let job = until("the job runs", || {
        cluster.read("job").trim().parse::<u32>().ok()
    });

    press("hello\n");
    wait("the job reads the terminal", || {
        cluster.read("heard") == "hello\n"
    });

    cluster.ok("locks release x");
    assert!(!is_alive(job));
    while !terminal.line().contains("the lock x was lost") {}
    press("again\n");
    while !terminal.line().contains("after again") {
        assert!(
            terminal.0.try_wait().unwrap().is_none(),
            "the caller did not get the terminal back"
        );
    }
    terminal.signal(Signal::KILL);
}
