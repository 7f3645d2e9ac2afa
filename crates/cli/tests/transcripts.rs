//! What the commands that need no cluster print, with their exit codes.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use insta::assert_snapshot;

fn transcript(args: &[&str], input: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_onecron"));
    command
        .args(args)
        .env_clear()
        .env("TZ", "UTC")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap()).concat();
    format!("{text}exit {}", output.status.code().unwrap())
}

#[test]
fn next_crosses_a_dst_gap() {
    let args =
        ["next", "30 2 * * *", "--tz", "Europe/Berlin", "--after", "2026-03-28T01:30:00Z", "--count", "2"];
    assert_snapshot!(transcript(&args, ""), @"");
    assert_snapshot!(transcript(&[&args[..], &["--json"]].concat(), ""), @"");
}

#[test]
fn next_refuses_what_never_fires() {
    assert_snapshot!(transcript(&["next", "0 0 30 2 *"], ""), @"");
}

#[test]
fn check_explains_jobs_and_keeps_their_text_harmless() {
    let file = "CRON_TZ=Europe/Berlin\n# onecron: name=backup\n0 30 2 1 1 ? 2099 flock /l tar cf $(date +%F)\n@reboot echo \x1b[2J\n";
    assert_snapshot!(transcript(&["check", "-"], file), @"");
}

#[test]
fn check_reports_every_error() {
    assert_snapshot!(transcript(&["check", "-"], "0 25 * * * a\n# onecron: timout=5s\n@daily b\n@daily root c\n"), @"");
}

#[test]
fn a_secret_is_new_each_time() {
    let [one, two] = [(); 2].map(|()| transcript(&["secret"], ""));
    assert!(one != two && one.lines().next().unwrap().len() == 64);
}
