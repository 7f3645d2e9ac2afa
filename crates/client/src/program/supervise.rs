//! One run from its grant to its result: when its code starts, how it is stopped, and where its output goes.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::FusedFuture};
use onecron_link::{
    Uptime,
    session::{Attempt, Guard},
};
use onecron_protocol::{
    JobName, Outcome, Reason, Task, Time,
    lease::Ending,
    limits,
    operation::{AppendOutput, JobPlan, RunId},
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Process, Run, offers::ClusterClock};

const OUTPUT_PAUSE: Duration = Duration::from_millis(250);
/// How long a result waits for its output to reach a node.
const OUTPUT_TIME: Duration = Duration::from_secs(2);

pub(super) struct Granted {
    pub(super) claim: (JobName, Task, Time),
    /// For a job that the process has not registered itself.
    pub(super) plan: Option<Box<JobPlan>>,
    pub(super) guard: Guard,
    pub(super) clock: ClusterClock,
}

pub(super) async fn execute(
    process: Arc<Process>,
    Granted {
        claim,
        plan,
        guard,
        clock,
    }: Granted,
) {
    let mut held = Held {
        guard: Some(guard),
        run: None,
        process: &process,
    };
    let Some(guard) = &held.guard else { return };
    let ending = attempt(
        &process,
        claim,
        plan.as_deref(),
        guard,
        &mut held.run,
        clock,
    )
    .await;
    drop(held.guard.take().map(|guard| guard.finish(ending)));
}

/// A run's lock, which must outlast its work even if the caller's runtime is shut down meanwhile.
struct Held<'a> {
    guard: Option<Guard>,
    /// Once its code has been called.
    run: Option<Run>,
    process: &'a Process,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let (Some(guard), Some(run)) = (self.guard.take(), self.run.take()) else {
            return;
        };
        run.tell_to_stop();
        self.process.client.runtime.spawn(async move {
            run.holds_released().await;
            guard
                .finish(Ending::new(Outcome::Killed, Some(Reason::NodeStopped)))
                .await;
        });
    }
}

async fn attempt(
    process: &Process,
    (job, task, good_until): (JobName, Task, Time),
    plan: Option<&JobPlan>,
    guard: &Guard,
    started: &mut Option<Run>,
    clock: ClusterClock,
) -> Ending {
    let own_job = plan.and_then(|plan| plan.handler.as_ref()).unwrap_or(&job);
    let Some((own_plan, handler)) = process.jobs.get(own_job) else {
        return Ending::error("this process has no code for it");
    };
    let plan = plan.unwrap_or(own_plan);
    let attempt = Attempt {
        guard,
        abort: &process.abort,
    };
    if let Err(ending) = attempt.may_start(|| clock.now(), good_until).await {
        return ending;
    }

    let (from, timeout_at) = (
        clock.now(),
        Uptime::now() + plan.timeout.unwrap_or(Duration::MAX),
    );
    let id = RunId {
        job: task.job,
        token: guard.token(),
    };
    let run = Run::new(job, task, guard.token(), &plan.params, plan.lists_items);
    *started = Some(run.clone());
    let mut output = Output {
        process,
        id,
        run: &run,
        tail: String::new(),
    };

    // Many jobs are done at the first poll, and need no timers.
    let mut work = Box::pin(handler.call(run.clone()).fuse());
    let mut ending = match work.as_mut().now_or_never() {
        Some(ending) => ending,
        None => {
            let ended = CancellationToken::new();
            let watching = async {
                let _ended = ended.drop_guard_ref();
                watch_over(&attempt, &run, timeout_at, handler.grace, work).await
            };
            Box::pin(async { tokio::join!(watching, output.keep_sending(&ended)).0 }).await
        }
    };

    ending.going = Some((from, clock.now()));
    output.send().await;
    ending.keep_tail_of(&output.tail);
    ending
}

/// Returns when all of the run's work has ended.
async fn watch_over(
    attempt: &Attempt<'_>,
    run: &Run,
    timeout_at: Uptime,
    grace: Duration,
    work: impl FusedFuture<Output = Ending>,
) -> Ending {
    let ending = {
        let mut work = pin!(work);
        let ending = attempt.watch_over(timeout_at, &mut work).await;
        if !work.is_terminated() {
            run.tell_to_stop();
            tokio::select! {
                biased;
                _ = work => {}
                () = attempt.guard.unprotected() => {}
                () = sleep(grace) => {}
            }
        }
        ending
    };
    run.holds_released().await;
    ending
}

struct Output<'a> {
    process: &'a Process,
    id: RunId,
    run: &'a Run,
    /// The end of what has been sent.
    tail: String,
}

impl Output<'_> {
    async fn keep_sending(&mut self, ended: &CancellationToken) {
        while ended
            .run_until_cancelled(sleep(OUTPUT_PAUSE))
            .await
            .is_some()
        {
            self.send().await;
        }
    }

    /// A cluster that cannot be reached costs the output, and not the run.
    async fn send(&mut self) {
        let text = self.run.take_output();
        if text.is_empty() {
            return;
        }
        self.tail.push_str(&text);
        self.tail.drain(
            ..self
                .tail
                .floor_char_boundary(self.tail.len().saturating_sub(limits::TAIL_BYTES)),
        );

        let sending = self.process.client.ask(AppendOutput {
            run: self.id,
            bytes: text.into(),
        });
        drop(Box::pin(timeout(OUTPUT_TIME, sending)).await);
    }
}
