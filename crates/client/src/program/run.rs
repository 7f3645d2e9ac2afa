//! What a job's code is given for one run.

use std::{
    fmt::{self, Write},
    sync::Arc,
};

use onecron_protocol::{Input, JobId, JobName, Param, Part, Task, Time, Token, Trigger, limits};
use parking_lot::Mutex;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::JobError;

/// Output that waits to be sent. What comes faster than that is dropped, so printing never blocks.
const UNSENT_BYTES: usize = 1 << 20;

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
    input: Option<Arc<Input>>,
    lists_items: bool,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    stop: CancellationToken,
    holds: TaskTracker,
    items: Mutex<Vec<Arc<str>>>,
    output: Mutex<Unsent>,
}

#[derive(Debug, Default)]
struct Unsent {
    text: String,
    dropped: usize,
}

impl Write for Unsent {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = if self.dropped > 0 {
            0
        } else {
            UNSENT_BYTES - self.text.len()
        };
        let (kept, rest) = text.split_at(text.floor_char_boundary(room));
        self.text.push_str(kept);
        self.dropped += rest.len();
        Ok(())
    }
}

/// Keeps a run open, and its lock held, until it is dropped.
#[derive(Debug)]
#[must_use]
pub struct Hold(#[expect(dead_code, reason = "it counts until it is dropped")] TaskTrackerToken);

impl Run {
    pub(super) fn new(
        job: JobName,
        task: Task,
        token: Token,
        declared: &[Param],
        has_items: bool,
    ) -> Self {
        let params = task.params(declared).collect();
        let lists_items = has_items && task.part == Part::Whole;
        let (shard, item) = match task.part {
            Part::Shard { index, of } => (Some((index, of)), None),
            Part::Item { text, .. } => (None, Some(text)),
            Part::Whole | Part::Node(_) => (None, None),
        };
        Self {
            job,
            scheduled: task.scheduled,
            token,
            attempt: task.attempt,
            shard,
            item,
            params,
            input: task.input,
            lists_items,
            shared: Arc::default(),
        }
    }

    /// One of the job's `params=`: what the run was given, or else the default.
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params()
            .find(|(own, _)| *own == name)
            .map(|(_, value)| value)
    }

    pub fn params(&self) -> impl Iterator<Item = (&str, &str)> {
        self.params
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// That of the task for which it runs.
    pub fn key(&self) -> Option<&str> {
        self.input.as_ref()?.key.as_deref()
    }

    /// That of the task for which it runs.
    pub fn payload(&self) -> Option<&str> {
        self.input.as_ref()?.param(Input::PAYLOAD)
    }

    /// Resolves when the run is told to stop: on a timeout, a kill, the end of its process or the loss of its lock.
    pub async fn stopping(&self) {
        self.shared.stop.cancelled().await;
    }

    pub fn is_stopping(&self) -> bool {
        self.shared.stop.is_cancelled()
    }

    /// Runs blocking code on a thread. The run keeps its lock until that has returned, even if its future is dropped.
    pub fn spawn_blocking<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = T> + use<T, F> {
        let hold = self.hold();
        let thread = tokio::task::spawn_blocking(move || {
            let _hold = hold;
            work()
        });
        async {
            match thread.await.map_err(tokio::task::JoinError::try_into_panic) {
                Ok(result) => result,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                // The runtime is being shut down, and drops this future next.
                Err(Err(_)) => std::future::pending().await,
            }
        }
    }

    /// For work that goes on outside the run's future, such as in a spawned task or a thread pool.
    pub fn hold(&self) -> Hold {
        Hold(self.shared.holds.token())
    }

    /// Adds to what `onecron logs` shows.
    pub fn print(&self, text: impl fmt::Display) {
        let text = text.to_string();
        let _ = self.shared.output.lock().write_str(&text);
    }

    pub fn println(&self, line: impl fmt::Display) {
        self.print(format_args!("{line}\n"));
    }

    /// In the run that lists the items of a job with `each=`, adds one. If that run succeeds, the job's
    /// code is called for each of them, spread over the program's processes.
    pub fn dispatch(&self, item: &str) -> Result<(), JobError> {
        if !self.lists_items || self.item.is_some() {
            return Err("only the first run of a job with `each=` lists items".into());
        }
        let mut items = self.shared.items.lock();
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

    /// Raises the signal that [`stopping`](Self::stopping) waits for. The library does this, and so may a test.
    pub fn tell_to_stop(&self) {
        self.shared.stop.cancel();
    }

    pub(super) async fn holds_released(&self) {
        if !self.shared.holds.is_empty() {
            self.shared.holds.close();
            self.shared.holds.wait().await;
        }
    }

    pub(super) fn take_items(&self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.shared.items.lock())
    }

    /// What it has printed since this was last called.
    pub(super) fn take_output(&self) -> String {
        let Unsent { text, dropped } = std::mem::take(&mut *self.shared.output.lock());
        if dropped == 0 {
            return text;
        }
        format!("{text}\n[… {dropped} bytes came too fast to be kept …]\n")
    }
}

/// For unit tests.
impl Run {
    /// A first attempt with the token 1, for [`Job::try_out`](super::Job::try_out). Its public fields can be set.
    ///
    /// ```
    /// use onecron_client::{Job, Run};
    ///
    /// # #[tokio::main] async fn main() {
    /// let greet = Job::new("greet", "@manual", |run| async move {
    ///     run.println(format_args!("hello, {}", run.payload().ok_or("no payload")?));
    ///     Ok(())
    /// });
    /// assert_eq!(greet.try_out(Run::for_test().with_payload("you")).await.output, "hello, you\n");
    /// assert_eq!(greet.try_out(Run::for_test()).await.result, Err("no payload".into()));
    /// # }
    /// ```
    pub fn for_test() -> Self {
        let task = Task::new(JobId(0), Time::default(), Trigger::Schedule);
        Self::new(
            "app:test/test".parse().expect("it is a valid name"),
            task,
            Token(1),
            &[],
            true,
        )
    }

    pub fn with_param(mut self, name: &str, value: &str) -> Self {
        self.params.insert(0, (name.into(), value.into()));
        self
    }

    pub fn with_payload(mut self, payload: &str) -> Self {
        Arc::make_mut(self.input.get_or_insert_default()).params =
            [(Input::PAYLOAD.into(), payload.into())].into();
        self
    }

    pub fn with_key(mut self, key: &str) -> Self {
        Arc::make_mut(self.input.get_or_insert_default()).key = Some(key.into());
        self
    }
}
