//! The manual's examples work. Its Rust blocks are compiled as doc tests of this crate.

use std::{fs, process::Stdio};

use onecron_tests::*;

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

/// Follows Getting started up to its last step, then the other pages on that cluster, and then that step.
fn follow(others: &[&str]) -> String {
    let place = Setup::default().prepare("");
    fs::create_dir(place.path("empty")).unwrap();
    let mut steps = blocks("docs/getting-started.md", "sh");
    let last = steps.pop();
    steps.extend(
        others
            .iter()
            .flat_map(|page| blocks(page, "sh"))
            .chain(last),
    );
    let network = place.address(1).replace("1:17700", "");
    let script = format!(
        "set -ex; trap 'kill -9 $(jobs -p)' EXIT; cd empty\n{}trap - EXIT; kill -9 $(jobs -p) || :",
        steps.concat()
    );
    let mut shell = place.program("bash");
    shell
        .env_remove("ONECRON_SECRET_FILE")
        .env("no_proxy", "*")
        .stdin(Stdio::null());
    Ran::of(shell.args(["-c", &script.replace("10.0.0.", &network)]))
        .expect(0, "")
        .stdout
}

#[test]
fn the_commands_work_as_written() {
    let shown = follow(&["docs/cli.md", "docs/operations.md", "docs/migrating.md"]);
    assert!(
        [
            "healthy",
            "hello from n",
            "the backup would go here",
            "still mine"
        ]
        .iter()
        .all(|words| shown.contains(words)),
        "{shown}"
    );
}

#[test]
#[ignore = "needs curl"]
fn the_request_works_as_written() {
    assert!(follow(&["docs/http.md"]).contains(r#"{"data":[{"job":"#));
}

#[test]
fn every_cron_file_is_valid_and_every_link_leads_somewhere() {
    let place = Setup::default().prepare("");
    for page in pages() {
        for block in blocks(&page, "crontab") {
            place.write("example", &block);
            place.ok("check example");
        }
        let text = fs::read_to_string(source(&page)).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split([')', '#']).next())
        {
            assert!(
                source(&page).with_file_name(link).exists(),
                "{page}: {link}"
            );
        }
    }
}
