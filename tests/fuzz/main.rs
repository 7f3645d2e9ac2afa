//! The program that `cargo fuzz` builds. The variable `FUZZ_TARGET` says what it feeds.

#![no_main]

#[expect(dead_code, reason = "the seeds are written by a test")]
mod targets;

use std::sync::LazyLock;

static RUN: LazyLock<fn(&[u8]) -> bool> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap();
    let target = targets::TARGETS.iter().find(|target| target.name == name);
    target.expect("FUZZ_TARGET names a target").run
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    RUN(input);
});
