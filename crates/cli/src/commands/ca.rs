//! `onecron ca`

use onecron_link::Secret;
use onecron_protocol::operation::GetAuthority;

use crate::{connect::Target, failure::CliResult, print};

pub async fn run(target: &Target) -> CliResult {
    let pem: String = match &target.secret_file {
        Some(path) => Secret::read(path)?.authorities()?,
        None => target.ask(GetAuthority {}).await?.data,
    };
    print::lines(pem.lines())
}
