//! Crontabs from public repositories. They belong to their authors, so they stay outside the
//! project, and are only ever parsed. `just test-real DIR` runs this.

use std::path::PathBuf;

use onecron_tests::*;
use serde_json::Value;

#[test]
#[ignore = "needs a directory of crontabs with an index.json"]
fn check_gives_every_real_crontab_the_result_in_its_index() {
    let dir = PathBuf::from(
        std::env::var_os("REAL_CRONTABS").expect("REAL_CRONTABS names the directory"),
    );
    let index: Vec<Value> =
        serde_json::from_slice(&std::fs::read(dir.join("index.json")).unwrap()).unwrap();
    assert!(!index.is_empty());
    for entry in index {
        let check = |system: bool| {
            Ran::of(
                onecron()
                    .args(["check", "--json"])
                    .arg(dir.join(entry["file"].as_str().unwrap()))
                    .args(system.then_some("--system")),
            )
        };

        let system = entry["user_column"] == true;
        if entry["valid"] == false {
            let line = entry["notes"]
                .as_str()
                .unwrap()
                .split("line ")
                .nth(1)
                .unwrap()
                .split(|c: char| !c.is_ascii_digit())
                .next()
                .unwrap();
            check(system).expect(1, &format!(".cron:{line}: "));
            continue;
        }

        let report = check(system).expect(0, "").json();
        let jobs = report["jobs"].as_array().unwrap();
        assert_eq!(jobs.len(), entry["jobs"], "{entry}");
        assert!(
            jobs.iter().all(|job| job["user"].is_string() == system),
            "{entry}"
        );
        if !jobs.is_empty() {
            check(!system).expect(1, "--system");
        }
    }
}
