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
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    let text = [output.stdout, output.stderr]
        .map(|bytes| String::from_utf8(bytes).unwrap())
        .concat();
    format!("{text}exit {}", output.status.code().unwrap())
}

#[test]
fn next_crosses_a_dst_gap() {
    let args = [
        "next",
        "30 2 * * *",
        "--tz",
        "Europe/Berlin",
        "--after",
        "2026-03-28T01:30:00Z",
        "--count",
        "2",
    ];
    assert_snapshot!(transcript(&args, ""), @r#"
    2026-03-29T03:00:00+02:00
    2026-03-30T02:30:00+02:00
    exit 0
    "#);
    assert_snapshot!(transcript(&[&args[..], &["--json"]].concat(), ""), @r#"
    [
      "2026-03-29T01:00:00Z",
      "2026-03-30T00:30:00Z"
    ]
    exit 0
    "#);
}

#[test]
fn next_refuses_what_never_fires() {
    assert_snapshot!(transcript(&["next", "0 0 30 2 *"], ""), @r#"
    error: `0 0 30 2 *` never fires
    hint: no date matches its day and month; L stands for the last day of a month
    exit 1
    "#);
}

#[test]
fn check_explains_jobs_and_keeps_their_text_harmless() {
    let file = "CRON_TZ=Europe/Berlin\n# onecron: name=backup\n0 30 2 1 1 ? 2099 flock /l tar cf $(date +%F)\n@reboot echo \x1b[2J\n";
    assert_snapshot!(transcript(&["check", "-"], file), @r#"
    backup (-:3)
      when   at 02:30 on the 1st of the month in January in 2099 (Europe/Berlin)
      next   2099-01-01T02:30:00+01:00
      runs   flock /l tar cf $(date +
      input  F)\n
      with   overlap=skip missed=latest deadline=1h retries=0 backoff=10s on-lost=skip placement=round-robin type=shell
    echo-5913b4d4 (-:4)
      when   once on each node when its machine boots
      runs   echo \u{1b}[2J
      with   overlap=skip missed=latest deadline=1h retries=0 backoff=10s on-lost=skip placement=round-robin type=shell
    warning: -:3: a bare % ends the command inside $( ); the rest becomes its input
    hint: write \% for a percent sign
    warning: -:3: `flock` only excludes runs on the same host
    hint: overlap=skip, the default, does that across the cluster; group=NAME:1 does it for several jobs
    2 jobs, 2 warnings
    exit 0
    "#);
}

#[test]
fn check_reports_every_error() {
    assert_snapshot!(transcript(&["check", "-"], "0 25 * * * a\n# onecron: timout=5s\n@daily b\n@daily root c\n"), @r#"
    error: -:1: hour 25 is out of range
    hint: hours run from 0 to 23
    error: -:2: unknown option `timout`
    hint: did you mean `timeout`?
    error: -:4: `root` is a user, so this looks like a system crontab with a user column
    hint: pass --system or write `# onecron file: system` in the file; if it is a program, write `# onecron file: user`
    exit 1
    "#);
}

#[test]
fn a_secret_is_new_each_time() {
    let [one, two] = [(); 2].map(|()| transcript(&["secret"], ""));
    assert!(one != two && one.lines().next().unwrap().len() == 64);
}

#[test]
fn check_tries_what_a_run_will_need() {
    let file = "MAILTO=ops@, $NOBODY\nMAILFROM=Backups <$USER@example.com>\nCONTENT_TYPE=text\nSHELL=/absent\nHOME=/absent\nPATH=$PATH:/x\n\
        # onecron: env-file=/absent\n@reboot a\nMAILTO=\nCONTENT_TYPE=\nSSL_CERT_FILE=/etc/passwd\nhttp_proxy=socks5://x\n\
        # onecron: type=http header=\"Key: ${KEY}\" body=${ONECRON_JOB} notify=https://h.example/key\n@reboot GET http://a.example\n";
    let printed = transcript(&["check", "-"], file);
    let warnings = Vec::from_iter(printed.lines().filter(|line| line.starts_with("warning")));
    assert_snapshot!(warnings.join("\n"), @r#"
    warning: -:8: `ops@` in MAILTO is no mail address, and is left out
    warning: -:8: `$NOBODY` in MAILTO is no mail address, and is left out
    warning: -:8: CONTENT_TYPE is not valid, and is not used
    warning: -:8: env-file /absent: it cannot be read here: No such file or directory (os error 2)
    warning: -:8: this machine has no shell `/absent`
    warning: -:8: HOME=/absent is no directory here, so the job would run in /
    warning: -:8: a `$` in PATH stays as it is, as under cron
    warning: -:14: SSL_CERT_FILE /etc/passwd: it holds no certificate
    warning: -:14: http_proxy is no HTTP proxy's URL
    warning: -:14: `${KEY}` is not set, and would be sent as it stands
    "#);
    assert!(
        printed.contains("type=http header='Key: …' body='…' notify='https://h.example/…'"),
        "{printed}"
    );
}
