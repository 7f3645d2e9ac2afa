//! `onecron dev`.

use std::{fs, process::Stdio};

use onecron_tests::*;
use rustix::process::{Pid, Signal, kill_process};

#[test]
fn dev_shows_who_runs_each_firing_and_other_commands_find_it() {
    let dir = tempfile::tempdir().unwrap();
    let command = |word: &str| {
        let mut command = onecron();
        command.env("TMPDIR", dir.path()).arg(word);
        command
    };
    Ran::of(&mut command("status")).expect(69, "no `onecron dev` is running");

    let screen = dir.path().join("screen");
    let mut dev = command("dev")
        .stdout(fs::File::create(&screen).unwrap())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let shown = |words: &str| fs::read_to_string(&screen).unwrap().contains(words);
    wait("every node has had a turn", || {
        [
            "n1  runs tick",
            "n2  runs tick",
            "n3  runs tick",
            "report | report for",
        ]
        .iter()
        .all(|words| shown(words))
    });
    Ran::of(&mut command("status")).expect(0, "healthy");

    kill_process(Pid::from_child(&dev), Signal::INT).unwrap();
    assert!(dev.wait().unwrap().success());
    Ran::of(&mut command("status")).expect(69, "no `onecron dev` is running");
}
