//! `onecron secret`

use onecron_link::Secret;

use crate::{failure::CliResult, print};

pub fn run() -> CliResult {
    print::lines([Secret::generate()?.expose()])
}
