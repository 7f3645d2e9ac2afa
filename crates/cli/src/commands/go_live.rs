//! `onecron go-live`

use onecron_protocol::operation::GoLive;

use crate::{connect::Target, failure::CliResult, print};

pub async fn run(target: &Target) -> CliResult {
    let (_, count) = target.change(GoLive {}).await?;
    if count == 0 {
        print::note("the cluster is already live");
    } else {
        print::note(
            "the dry run is over: every firing from now on is executed, whatever flags the nodes have",
        );
    }
    Ok(())
}
