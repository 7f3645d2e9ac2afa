//! Having the warden do something for a run, within the run's timeout and lease.

use std::time::Duration;

use onecron_core::{
    model::{Outcome, Reason},
    request::Ending,
};

use super::LocalRun;
use crate::{
    base::host::Ids,
    exec::keeper::{Cause, Exit, Launch, Status, Task},
};

/// The pause before a launch that met the end of the lease is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(20);

impl LocalRun<'_> {
    /// An error is the result of a run that had to end before the task could start.
    pub(super) async fn launch(&self, task: Task, user: Option<Ids>) -> Result<Exit, Ending> {
        let place = self.exec.runner.throttle.admit().await;
        tokio::select! {
            biased;
            never = place.free_in_time(&self.exec.cluster) => match never {},
            exit = self.launch_under_lease(task, user) => exit,
        }
    }

    async fn launch_under_lease(&self, task: Task, user: Option<Ids>) -> Result<Exit, Ending> {
        loop {
            self.wait_for_lease().await?;
            let launch = Launch {
                task: task.clone(),
                user: user.clone(),
                timeout_at: self.timeout_at,
                lease: self.exec.session.standing().borrow().safe_until,
                stop_by: self.guard.stop_by(),
            };

            let exit = self
                .exec
                .warden
                .run(launch, self.attempt().stop_wanted())
                .await;
            match exit.status {
                Status::NoLease => tokio::time::sleep(RETRY_PAUSE).await,
                Status::Unable(handicap) => {
                    self.exec.fitness.start_failed(handicap);
                    return Err(Ending::handed_back(handicap));
                }
                _ => return Ok(exit),
            }
        }
    }

    /// The result of a task that did not end by itself.
    pub(super) fn interruption(&self, exit: &Exit) -> Option<Ending> {
        let lost = |why| Ending::new(Outcome::Lost, Some(Reason::error(why)));
        match (exit.stopped, &exit.status) {
            (Some(Cause::Asked), _) => Some(self.attempt().stopped()),
            (Some(Cause::Timeout), _) => Some(Ending::timed_out()),
            (Some(Cause::LeaseEnded), _) => Some(Ending::cut_off()),
            (None, Status::WardenDied) => Some(lost("its node's warden died")),
            (None, Status::KeeperDied) => Some(lost("its keeper was killed, so it was stopped")),
            (None, _) => None,
        }
    }
}
