//! One replica of a service. Start it three times, with `ONECRON_ADDR` and `ONECRON_TOKEN` set: each firing runs in one.

use std::time::Duration;

use onecron_client::{Client, Job};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let job = Job::new("invoices", "0 10 14 * * ?", |run| async move {
        println!("{} invoices with token {}", run.scheduled, run.token);
        Ok(())
    });
    let running = Client::from_env()?
        .program("monitor")
        .job(job.retries(2))
        .start()
        .await?;

    tokio::select! {
        error = running.failed() => return Err(error.into()),
        _ = terminate.recv() => running.stop(Duration::from_secs(20)).await,
    }
    Ok(())
}
