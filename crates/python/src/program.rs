//! A program whose code is Python's. Its runs are handed over in a queue, and come back with their results.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use onecron_client::{Client, Error, Hold, Job, JobError, Running};
use parking_lot::Mutex;
use pyo3::{exceptions::PyValueError, prelude::*};
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
};

use crate::{
    pending::{Pending, words_of},
    this_process::ThisProcess,
};

/// Its name, the most runs at once, its tags, and its jobs.
#[derive(FromPyObject)]
pub struct ProgramSpec(String, u32, BTreeMap<String, String>, Vec<JobSpec>);

/// Its name, schedule, options, zone and grace.
#[derive(FromPyObject)]
struct JobSpec(String, String, String, String, Duration);

enum Event {
    Start(Box<Run>),
    /// The run with this token is told to stop.
    Stop(u64),
    /// Its grace is over.
    Cancel(u64),
    Failure(String),
    Ended,
}

/// Events as `onecron.App` reads them.
#[derive(Default, IntoPyObject)]
struct Events {
    started: Vec<Run>,
    stopped: Vec<u64>,
    cancelled: Vec<u64>,
    failures: Vec<String>,
    has_ended: bool,
}

/// `max_running` bounds it: each run has at most three events.
type Queue = mpsc::UnboundedSender<Event>;

#[pyclass(frozen)]
pub struct Program(ThisProcess<Started>);

struct Started {
    runtime: Handle,
    running: Mutex<Option<Running>>,
    queue: Queue,
    events: Arc<tokio::sync::Mutex<mpsc::UnboundedReceiver<Event>>>,
}

pub async fn start(
    client: Client,
    ProgramSpec(name, max_running, tags, jobs): ProgramSpec,
) -> Result<Program, Error> {
    let (queue, events) = mpsc::unbounded_channel();
    let mut program = client.program(&name).max_running(max_running);
    for (key, value) in &tags {
        program = program.tag(key, value);
    }
    for JobSpec(name, schedule, options, timezone, grace) in jobs {
        let (queue, handler) = (queue.clone(), name.clone());
        let job = Job::new(&name, &schedule, move |run| {
            hand_over(queue.clone(), handler.clone(), run)
        });
        program = program.job(job.options(&options).timezone(&timezone).grace(grace));
    }

    let failures = queue.clone();
    let running = program
        .on_failure(move |error| drop(failures.send(Event::Failure(words_of(error)))))
        .start()
        .await?;
    Ok(Program(ThisProcess::new(Started {
        runtime: Handle::current(),
        running: Mutex::new(Some(running)),
        queue,
        events: Arc::new(events.into()),
    })))
}

/// Tells Python if the client gives up waiting for a run.
struct Abandoned(Option<(Queue, u64)>);

impl Drop for Abandoned {
    fn drop(&mut self) {
        if let Some((queue, token)) = self.0.take() {
            drop(queue.send(Event::Cancel(token)));
        }
    }
}

async fn hand_over(
    queue: Queue,
    handler: String,
    run: onecron_client::Run,
) -> Result<(), JobError> {
    let (finished, mut error) = oneshot::channel();
    let open = Mutex::new(Some((finished, run.hold())));
    drop(queue.send(Event::Start(Box::new(Run {
        handler,
        going: ThisProcess::new(Going {
            run: run.clone(),
            open,
        }),
    }))));

    let mut abandoned = Abandoned(Some((queue.clone(), run.token.0)));
    let error = tokio::select! {
        error = &mut error => error,
        () = run.stopping() => {
            drop(queue.send(Event::Stop(run.token.0)));
            error.await
        }
    };
    abandoned.0 = None;
    match error.map_err(|_| "the interpreter dropped the run without a result")? {
        Some(error) => Err(error.into()),
        None => Ok(()),
    }
}

#[pymethods]
impl Program {
    /// Waits for at least one.
    fn events(&self) -> PyResult<Pending> {
        let started = self.0.get()?;
        let receiver = started.events.clone();
        Pending::start(&started.runtime, async move {
            let (mut arrived, mut events) = (Vec::new(), Events::default());
            receiver
                .lock()
                .await
                .recv_many(&mut arrived, usize::MAX)
                .await;
            for event in arrived {
                match event {
                    Event::Start(run) => events.started.push(*run),
                    Event::Stop(token) => events.stopped.push(token),
                    Event::Cancel(token) => events.cancelled.push(token),
                    Event::Failure(words) => events.failures.push(words),
                    Event::Ended => events.has_ended = true,
                }
            }
            Ok(events)
        })
    }

    /// Why it can take no firings now, if that is so.
    fn trouble(&self) -> Option<String> {
        let health = self
            .0
            .here()
            .and_then(|started| Some(started.running.lock().as_ref()?.health()));
        health.map_or(Some("it is not running".into()), |health| {
            health.err().as_ref().map(words_of)
        })
    }

    fn stop(&self, grace: Duration) -> PyResult<Pending> {
        let started = self.0.get()?;
        let (running, queue) = (started.running.lock().take(), started.queue.clone());
        // A task of its own, so that it ends well although its caller is interrupted.
        let stopping = started.runtime.spawn(async move {
            if let Some(running) = running {
                running.stop(grace).await;
            }
            drop(queue.send(Event::Ended));
        });
        Pending::start(&started.runtime, async {
            stopping.await.map_err(Error::unavailable)
        })
    }
}

#[pyclass(frozen)]
pub struct Run {
    #[pyo3(get)]
    handler: String,
    going: ThisProcess<Going>,
}

struct Going {
    run: onecron_client::Run,
    /// A thread cannot be stopped, so the lock is held until Python has finished the run.
    open: Mutex<Option<(oneshot::Sender<Option<String>>, Hold)>>,
}

/// The fields of `onecron.Run`.
#[derive(IntoPyObject)]
struct Facts {
    job: String,
    scheduled_micros: i64,
    token: u64,
    attempt: u32,
    shard: Option<(u32, u32)>,
    item: Option<String>,
    key: Option<String>,
    payload: Option<String>,
    params: BTreeMap<String, String>,
}

#[pymethods]
impl Run {
    fn facts(&self) -> PyResult<Facts> {
        let run = &self.going.get()?.run;
        Ok(Facts {
            job: run.job.to_string(),
            scheduled_micros: run.scheduled.micros(),
            token: run.token.0,
            attempt: run.attempt,
            shard: run.shard,
            item: run.item.as_deref().map(Into::into),
            key: run.key().map(Into::into),
            payload: run.payload().map(Into::into),
            params: run
                .params()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        })
    }

    fn is_stopping(&self) -> bool {
        self.going
            .here()
            .is_some_and(|going| going.run.is_stopping())
    }

    fn print(&self, text: &Bound<'_, pyo3::types::PyString>) {
        if let Some(going) = self.going.here() {
            going.run.print(text.to_string_lossy());
        }
    }

    fn dispatch(&self, item: &str) -> PyResult<()> {
        self.going
            .get()?
            .run
            .dispatch(item)
            .map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn finish(&self, error: Option<&Bound<'_, pyo3::types::PyString>>) {
        if let Some((finished, _hold)) =
            self.going.here().and_then(|going| going.open.lock().take())
        {
            drop(finished.send(error.map(|error| error.to_string_lossy().into())));
        }
    }
}
