//! A job as a program defines it: a name, a schedule, options and code.

use std::{any::Any, fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use onecron_protocol::{Outcome, lease::Ending, limits, operation::ProgramJob};

use super::Run;

/// Whatever made a run fail. Its text is recorded, and its causes are in the run's output.
pub type JobError = Box<dyn std::error::Error + Send + Sync>;

type Code = dyn Fn(Run) -> BoxFuture<'static, Result<(), JobError>> + Send + Sync;

/// As long as a command has between SIGTERM and SIGKILL.
const DEFAULT_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Handler {
    code: Arc<Code>,
    pub(super) grace: Duration,
}

/// A name, a schedule and the code to run.
#[must_use]
pub struct Job {
    spec: ProgramJob,
    /// Those from its typed methods, as they would be written.
    pub(super) typed_options: Vec<String>,
    pub(super) handler: Handler,
}

/// What came of [`Job::try_out`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trial {
    /// With the reason that history would show.
    pub result: Result<(), String>,
    pub output: String,
    pub items: Vec<String>,
}

impl Job {
    /// The schedule is one of a cron file. An error or a panic is a failed run.
    ///
    /// On a timeout or `onecron kill` a run is [told to stop](Run::stopping), and its future is dropped when its
    /// [grace](Self::grace) is over. It is dropped at once if its lock is about to go to another process. Only work
    /// from [`Run::spawn_blocking`] or under [`Run::hold`] keeps the lock after that.
    pub fn new<F>(
        name: &str,
        schedule: &str,
        run: impl Fn(Run) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), JobError>> + Send + 'static,
    {
        Self {
            spec: ProgramJob {
                name: name.into(),
                schedule: schedule.into(),
                options: String::new(),
                timezone: String::new(),
            },
            typed_options: Vec::new(),
            handler: Handler {
                code: Arc::new(move |context| run(context).boxed()),
                grace: DEFAULT_GRACE,
            },
        }
    }

    /// The same for code that blocks. Each run has a thread, and keeps its lock until the code has returned, so
    /// long work should look at [`Run::is_stopping`].
    pub fn blocking(
        name: &str,
        schedule: &str,
        run: impl Fn(Run) -> Result<(), JobError> + Send + Sync + 'static,
    ) -> Self {
        let code = Arc::new(run);
        Self::new(name, schedule, move |run: Run| {
            let (code, own) = (code.clone(), run.clone());
            run.spawn_blocking(move || code(own))
        })
    }

    /// Options as in a cron file, such as `"retries=2 timeout=10m"`. The usual ones also have methods.
    pub fn options(mut self, options: &str) -> Self {
        self.spec.options = options.into();
        self
    }

    /// The zone of its schedule, if not the cluster's.
    pub fn timezone(mut self, zone: &str) -> Self {
        self.spec.timezone = zone.into();
        self
    }

    /// How long a run that was told to stop may take to do so: 5 s by default.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.handler.grace = grace;
        self
    }

    /// Runs the code once with no cluster, as a unit test does. See [`Run::for_test`].
    pub async fn try_out(&self, run: Run) -> Trial {
        let ending = self.handler.call(run.clone()).await;
        Trial {
            result: ending
                .reason
                .map_or(Ok(()), |reason| Err(reason.to_string())),
            output: run.take_output(),
            items: ending.items.iter().map(ToString::to_string).collect(),
        }
    }

    pub(super) fn spec(&self) -> ProgramJob {
        let all = [&self.spec.options].into_iter().chain(&self.typed_options);
        let options =
            Vec::from_iter(all.map(String::as_str).filter(|option| !option.is_empty())).join(" ");
        ProgramJob {
            options,
            ..self.spec.clone()
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job")
            .field(&self.spec())
            .finish_non_exhaustive()
    }
}

impl Handler {
    /// Resolves when the code has returned, and the work that it has left under a hold has ended.
    pub(super) async fn call(&self, run: Run) -> Ending {
        let result = AssertUnwindSafe(async { (self.code)(run.clone()).await })
            .catch_unwind()
            .await;
        run.holds_released().await;
        match result {
            Ok(Ok(())) => success(run.take_items()),
            Ok(Err(error)) => {
                print_causes(&run, &*error);
                Ending::error(error)
            }
            Err(panic) => Ending::error(format!("it panicked: {}", message_of(&*panic))),
        }
    }
}

fn success(items: Vec<Arc<str>>) -> Ending {
    let ending = Ending {
        items,
        ..Ending::new(Outcome::Succeeded, None)
    };
    if ending.has_bounded_items() {
        return ending;
    }
    Ending::error(format!(
        "its items take more than {} MiB; none was dispatched",
        limits::ITEMS_BYTES >> 20
    ))
}

fn print_causes(run: &Run, error: &(dyn std::error::Error + 'static)) {
    run.println(format_args!("error: {error}"));
    for cause in std::iter::successors(error.source(), |cause| cause.source()).take(32) {
        run.println(format_args!("caused by: {cause}"));
    }
}

fn message_of(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<&str>().copied();
    text.or(panic.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("with no message")
}
