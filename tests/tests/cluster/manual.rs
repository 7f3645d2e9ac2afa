//! The manual's examples work. Its Rust blocks are compiled as doc tests of this crate.

use std::{fs, path::Path, process::Stdio};

use onecron_tests::*;

/// Stops the script at the first command that fails, and the nodes when the script ends.
///
/// The pages wait in loops around `sleep`. Those give up before the test would kill the shell, since a killed shell
/// leaves its nodes running.
///
/// The time zone is one in which it is about noon, so that "yesterday" stays the same day and no nightly job fires.
const PREAMBLE: &str = r#"set -ex
cd empty
export TZ=Etc/GMT$(printf %+d $(($(date -u +%-H) - 12)))
trap 'kill -9 $(cat n?.pid) || :' EXIT
sleep() { [ "$SECONDS" -lt $((2 * ${TEST_PATIENCE:-60} - 10)) ] || exit 1; command sleep "$@"; }
"#;

/// The text of a page's blocks of one language.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(source(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| {
            block
                .strip_prefix(language)?
                .strip_prefix('\n')
                .map(Into::into)
        })
        .collect()
}

fn pages() -> Vec<String> {
    let names = source("docs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names
        .filter(|name| name.ends_with(".md"))
        .map(|name| format!("docs/{name}"))
        .chain(["README.md".into()])
        .collect()
}

/// Follows Getting started, then some other pages on the cluster that it leaves, and returns what they printed.
fn follow(others: &[&str]) -> String {
    let place = Setup::default().prepare("");
    fs::create_dir(place.path("empty")).unwrap();
    let mut steps = blocks("docs/getting-started.md", "sh");
    for page in others {
        let commands = blocks(page, "sh");
        assert!(!commands.is_empty(), "{page} has no commands");
        steps.extend(commands);
    }

    // Whatever the pages did, no firing may have run twice or gone missing.
    let script = format!("{PREAMBLE}{}onecron audit\n", steps.concat());
    let network = place.address(1).replace("1:17700", "");
    let mut shell = place.program("bash");
    shell
        .env_remove("ONECRON_SECRET_FILE")
        .env("no_proxy", "*")
        .env(
            "TEST_PATIENCE",
            std::env::var("TEST_PATIENCE").unwrap_or_default(),
        )
        .stdin(Stdio::null());
    Ran::of(shell.args(["-c", &script.replace("10.0.0.", &network)]))
        .expect(0, "")
        .stdout
}

#[track_caller]
fn assert_shows(shown: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(shown.contains(phrase), "no {phrase:?} in:\n{shown}");
    }
}

#[test]
fn the_commands_work_as_written() {
    let shown = follow(&[
        "docs/cli.md",
        "docs/everyday.md",
        "docs/tokens.md",
        "docs/operations.md",
        "docs/recovery.md",
        "docs/migrating.md",
    ]);
    assert_shows(
        &shown,
        &[
            "healthy",
            "hello from n",
            "the backup would go here",
            "still mine",
        ],
    );
}

#[test]
fn the_guides_to_git_teams_and_logs_work_as_written() {
    let shown = follow(&[
        "docs/deploy-from-git.md",
        "docs/teams-setup.md",
        "docs/logs.md",
    ]);
    assert_shows(&shown, &["Report an hour later", "billing/invoices"]);
}

#[test]
fn the_runbook_can_be_rehearsed_as_written() {
    let shown = follow(&["docs/runbook.md"]);
    assert_shows(
        &shown,
        &[
            "unreachable",
            "lost",
            "the archive is done",
            "stock is in sync",
            "holds up the chain",
            "published",
        ],
    );
}

#[test]
#[ignore = "needs curl"]
fn the_request_works_as_written() {
    assert!(follow(&["docs/http.md"]).contains(r#"{"data":[{"job":"#));
}

#[test]
fn every_cron_file_is_valid() {
    let place = Setup::default().prepare("");
    for page in pages() {
        for block in blocks(&page, "crontab") {
            place.write("example", &block);
            place.ok("check example");
        }
    }
}

/// A page without its blocks, in which a `#` starts a comment and not a heading.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let mut anchors = Vec::new();
    for heading in prose(page).lines().filter(|line| line.starts_with('#')) {
        let title = heading.trim_start_matches('#').trim();
        let mut anchor = title.to_lowercase().replace(' ', "-");
        anchor.retain(|letter| letter.is_alphanumeric() || letter == '-' || letter == '_');
        anchors.push(anchor);
    }
    anchors
}

#[test]
fn every_link_leads_to_a_file_and_every_anchor_to_a_heading() {
    for page in pages() {
        let path = source(&page);
        let text = prose(&path);
        for rest in text.split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };

            assert!(target.exists(), "{page}: {link} leads to no file");
            assert!(
                anchor.is_empty() || anchors(&target).contains(&anchor.to_owned()),
                "{page}: {link} leads to no heading"
            );
        }
    }
}
