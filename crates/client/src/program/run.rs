//! One run of an in-process job.

use std::{any::Any, panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use onecron_link::{
    Uptime,
    session::{Attempt, Guard},
};
use onecron_protocol::{JobName, Outcome, Part, Task, Time, Token, lease::Ending, limits};
use parking_lot::Mutex;

use super::{JobError, Process, offers::ClusterClock};

type Items = Arc<Mutex<Vec<Arc<str>>>>;

/// What a job's code is told about its run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Run {
    pub job: JobName,
    /// The firing's instant, which is the same for every attempt at it.
    pub scheduled: Time,
    /// The fencing token. Pass it to what the job writes to.
    pub token: Token,
    /// Counted from 1.
    pub attempt: u32,
    /// With `shards=N`: this one's index, and N.
    pub shard: Option<(u32, u32)>,
    /// With `each=`: the item, or `None` in the run that lists them.
    pub item: Option<Arc<str>>,
    params: Vec<(String, String)>,
    listed: Option<Items>,
}

impl Run {
    /// One of the job's `params=`: what the run was given, or else the default.
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params
            .iter()
            .find(|(own, _)| own == name)
            .map(|(_, value)| value.as_str())
    }

    /// In the run that lists the items of a job with `each=`, adds one. If that run succeeds, the job's
    /// code is called for each of them, spread over the program's processes.
    pub fn dispatch(&self, item: &str) -> Result<(), JobError> {
        let mut items = self
            .listed
            .as_ref()
            .ok_or("only the first run of a job with `each=` lists items")?
            .lock();
        if item.len() > limits::ITEM_BYTES || items.len() >= limits::ITEMS {
            return Err(format!(
                "a firing has at most {} items of {} bytes",
                limits::ITEMS,
                limits::ITEM_BYTES
            )
            .into());
        }
        items.push(item.into());
        Ok(())
    }
}

pub(super) async fn execute(
    process: Arc<Process>,
    claim: (JobName, Task, Time),
    guard: Guard,
    clock: ClusterClock,
) {
    let ending = attempt(&process, claim, &guard, clock).await;
    drop(guard.finish(ending));
}

async fn attempt(
    process: &Process,
    (job, task, good_until): (JobName, Task, Time),
    guard: &Guard,
    clock: ClusterClock,
) -> Ending {
    let Some((plan, handler)) = process.jobs.get(&job) else {
        return Ending::error("this process has no code for it");
    };
    let attempt = Attempt {
        guard,
        abort: &process.abort,
    };

    if let Err(ending) = attempt.may_start(|| clock.now(), good_until).await {
        return ending;
    }

    let from = clock.now();
    let listed = (plan.lists_items && task.part == Part::Whole).then(Items::default);
    let params = plan
        .params
        .iter()
        .filter_map(|param| Some((param.name.clone(), task.param(param)?.to_owned())));
    let params = params.collect();
    let (shard, item) = match task.part {
        Part::Shard { index, of } => (Some((index, of)), None),
        Part::Item { text, .. } => (None, Some(text)),
        Part::Whole | Part::Node(_) => (None, None),
    };

    let run = Run {
        job,
        scheduled: task.scheduled,
        token: guard.token(),
        attempt: task.attempt,
        shard,
        item,
        params,
        listed: listed.clone(),
    };

    let timeout = Uptime::now() + plan.timeout.unwrap_or(Duration::MAX);
    let mut work = pin!(
        AssertUnwindSafe(async { handler(run).await })
            .catch_unwind()
            .map(|result| verdict(result, listed))
    );

    // Many jobs are done at the first poll, and need no timers.
    let ending = match work.as_mut().now_or_never() {
        Some(ending) => ending,
        None => Box::pin(attempt.watch_over(timeout, work)).await,
    };
    Ending {
        going: Some((from, clock.now())),
        ..ending
    }
}

fn verdict(
    result: Result<Result<(), JobError>, Box<dyn Any + Send>>,
    listed: Option<Items>,
) -> Ending {
    let items = listed
        .map(|items| std::mem::take(&mut *items.lock()))
        .unwrap_or_default();
    match result {
        Ok(Ok(())) if items.iter().map(|item| item.len()).sum::<usize>() > limits::ITEMS_BYTES => {
            Ending::error(format!(
                "its items take more than {} MiB; none was dispatched",
                limits::ITEMS_BYTES >> 20
            ))
        }
        Ok(Ok(())) => Ending {
            items,
            ..Ending::new(Outcome::Succeeded, None)
        },
        Ok(Err(error)) => Ending::error(error),
        Err(panic) => {
            let text = panic
                .downcast_ref::<&str>()
                .copied()
                .or(panic.downcast_ref::<String>().map(String::as_str));
            Ending::error(format!(
                "it panicked: {}",
                text.unwrap_or("with no message")
            ))
        }
    }
}
