//! A node inside a service's own process.

use std::sync::Arc;

use onecron_client::Client;
use onecron_core::Problem;
use onecron_protocol::Error;
use tokio::sync::oneshot;

use crate::{Config, Controls, Ended, serve};

/// A node that runs on threads of its own, so that a busy service cannot cause an election.
/// It handles no signals and starts no processes. Dropping it stops the node in the background.
///
/// ```no_run
/// use onecron_client::{Job, Secret};
/// use onecron_node::{Config, Embedded};
///
/// # async fn example() -> Result<(), onecron_client::Error> {
/// let peers = [("a", "10.0.0.1:7700"), ("b", "10.0.0.2:7700"), ("c", "10.0.0.3:7700")];
/// let secret = Secret::read("/etc/billing/secret".as_ref())?;
/// let node = Embedded::start(Config::voter("a", &peers, "/var/lib/billing/onecron", secret)?).await?;
///
/// let job = Job::new("invoices", "@daily", |_| async { Ok(()) });
/// let running = node.client().program("billing").job(job).start().await?;
/// # Ok(())
/// # }
/// ```
pub struct Embedded {
    client: Client,
    controls: StopOnDrop,
    ended: oneshot::Receiver<Result<Ended, Vec<Problem>>>,
}

struct StopOnDrop(Arc<Controls>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Embedded {
    /// Returns when the node is ready, which takes a majority, and at the very first start all the founders.
    pub async fn start(mut config: Config) -> Result<Self, Error> {
        // Commands need the warden, which is a process of the `onecron` program.
        config.profile.max_running = 0;
        let (secret, peers) = (config.secret.clone(), config.seeds.peers());
        let controls = StopOnDrop(Arc::default());
        let ((end, mut ended), shared) = (oneshot::channel(), controls.0.clone());
        let run = move || {
            let result = crate::runtime()
                .map_err(no_thread)
                .and_then(|runtime| runtime.block_on(serve(config, &shared)));
            drop(end.send(result));
        };

        std::thread::Builder::new()
            .name("onecron".into())
            .spawn(run)
            .map_err(no_thread)
            .map_err(Error::Refused)?;
        tokio::select! {
            address = controls.0.ready() => {
                let client = Client::new([address].into_iter().chain(peers.into_values()), &secret)?;
                Ok(Self { client, controls, ended })
            }
            result = &mut ended => Err(verdict(result.ok()).err().unwrap_or(Error::unavailable("the node has stopped"))),
        }
    }

    /// A client of the node's cluster, with all rights.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Resolves if the node cannot go on, as when its disk fails.
    pub async fn failed(&mut self) -> Error {
        let result = if self.ended.is_terminated() {
            None
        } else {
            (&mut self.ended).await.ok()
        };
        verdict(result)
            .err()
            .unwrap_or(Error::unavailable("the node has stopped"))
    }

    /// Hands over leadership and leaves. Stop this process's jobs first.
    pub async fn stop(self) -> Result<(), Error> {
        self.client.close().await;
        drop(self.controls);
        if self.ended.is_terminated() {
            Ok(())
        } else {
            verdict(self.ended.await.ok())
        }
    }
}

fn no_thread(error: std::io::Error) -> Vec<Problem> {
    vec![Problem::new(
        format!("cannot start the node's threads: {error}"),
        "raise the limit on processes",
    )]
}

fn verdict(result: Option<Result<Ended, Vec<Problem>>>) -> Result<(), Error> {
    match result {
        Some(Ok(Ended::Stopped)) => Ok(()),
        Some(Ok(Ended::MustRestart)) => Err(Problem::new(
            "the node's store has gone back in time",
            "start it again: it rejoins as a new member",
        )
        .into()),
        Some(Err(problems)) => Err(Error::Refused(problems)),
        None => Err(Error::unavailable("the node has stopped")),
    }
}
