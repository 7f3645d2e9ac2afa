//! `onecron ca`

use onecron_link::Secret;
use onecron_protocol::operation::GetAuthority;

use crate::{connect::Target, failure::CliResult, print};

pub async fn run(target: &Target) -> CliResult {
    let pem: String = match &target.secret_file {
        Some(path) => onecron_node::authorities(&Secret::read(path)?)?,
        None => target.ask(GetAuthority {}).await?.data,
    };
    print::lines(pem.lines())
}
