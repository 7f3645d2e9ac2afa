//! Three replicas of a service register the same four tasks. Each firing of each task runs on one of them.
//!
//! With `ONECRON_ADDR` and `ONECRON_TOKEN` set:
//!
//! ```text
//! cargo run --example replicas                    # every day at 14:10
//! cargo run --example replicas '*/2 * * * * ?'    # for the impatient
//! ```

use std::time::Duration;

use onecron_client::{Client, Error, Job, Running};

/// All that one replica does. In a real service, each is a process on a machine of its own.
async fn replica(number: u32, schedule: &str) -> Result<Running, Error> {
    let mut program = Client::from_env()?.program("monitor");
    for task in ["disks", "queues", "certificates", "invoices"] {
        program = program.job(Job::new(task, schedule, move |run| async move {
            println!(
                "{} {task} runs on replica {number} with token {}",
                run.scheduled, run.token
            );
            Ok(())
        }));
    }
    program.start().await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let schedule = std::env::args().nth(1).unwrap_or("0 10 14 * * ?".into());
    let mut replicas = Vec::new();
    for number in 1..=3 {
        replicas.push(replica(number, &schedule).await?);
    }
    eprintln!("Three replicas wait for `{schedule}`. Ctrl-C stops them.");
    tokio::signal::ctrl_c().await?;
    for replica in replicas {
        replica.stop(Duration::from_secs(10)).await;
    }
    Ok(())
}
