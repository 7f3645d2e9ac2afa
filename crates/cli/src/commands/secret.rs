//! `onecron secret`

use onecron_link::Secret;

use crate::{failure::Outcome, print};

pub fn run() -> Outcome {
    print::lines([Secret::generate()?.expose()])
}
