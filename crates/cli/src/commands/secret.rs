//! `onecron secret`

use onecron_client::Secret;

use crate::{failure::Outcome, print};

pub fn run() -> Outcome {
    print::lines([Secret::generate()?.expose()])
}
