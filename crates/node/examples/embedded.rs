//! A service that is a node itself, with no daemon beside it. Start three, in any order:
//!
//! ```text
//! onecron secret > secret
//! cargo run --example embedded a    # and b and c, each in a terminal of its own
//! ```

use std::time::Duration;

use onecron_client::{Job, Secret};
use onecron_node::{Config, Embedded};

const PEERS: [(&str, &str); 3] = [
    ("a", "127.0.0.1:7711"),
    ("b", "127.0.0.1:7712"),
    ("c", "127.0.0.1:7713"),
];

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args()
        .nth(1)
        .ok_or("name this replica: a, b or c")?;
    let config = Config::voter(
        &name,
        &PEERS,
        format!("data-{name}"),
        Secret::read("secret".as_ref())?,
    )?;
    let mut node = Embedded::start(config).await?;

    let tick = Job::new("tick", "* * * * * *", |run| async move {
        println!("{} runs here", run.scheduled);
        Ok(())
    });
    let running = node.client().program("service").job(tick).start().await?;

    tokio::select! {
        error = node.failed() => return Err(error.into()),
        stop = tokio::signal::ctrl_c() => stop?,
    }
    running.stop(Duration::from_secs(10)).await;
    Ok(node.stop().await?)
}
