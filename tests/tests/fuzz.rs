//! Checks the fuzzer's seeds, and writes them to where `just fuzz` starts from.
//!
//! An input that found a fault goes into `tests/fuzz/found`, under its target's name and a number.

#[path = "../fuzz/targets.rs"]
mod targets;

use std::{fs, path::Path};

use onecron_tests::source;
use targets::TARGETS;

#[test]
fn every_target_accepts_its_seeds() {
    for target in TARGETS {
        let corpus = Path::new(env!("CARGO_TARGET_TMPDIR"))
            .join("corpus")
            .join(target.name);
        fs::create_dir_all(&corpus).unwrap();
        for (number, seed) in (target.seeds)().into_iter().enumerate() {
            assert!((target.run)(&seed), "{} refuses seed {number}", target.name);
            fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
        }
    }
}

#[test]
fn inputs_that_once_found_a_fault_no_longer_do() {
    let found = Vec::from_iter(
        source("tests/fuzz/found")
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path()),
    );
    assert!(!found.is_empty());
    for path in found {
        let name = path.file_name().unwrap().to_str().unwrap();
        let target = TARGETS
            .iter()
            .find(|target| name.starts_with(target.name))
            .unwrap();
        (target.run)(&fs::read(&path).unwrap());
    }
}
