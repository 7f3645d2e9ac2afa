//! `onecron ca`

use onecron_client::api::Query;
use onecron_link::Secret;

use crate::{connect::Target, failure::Outcome, print};

pub async fn run(target: &Target) -> Outcome {
    let pem: String = match &target.secret_file {
        Some(path) => Secret::read(path)?.authorities()?,
        None => target.query(Query::Authority).await?.data,
    };
    print::lines(pem.lines())
}
