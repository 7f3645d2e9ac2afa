//! The client's calls.

use std::{collections::BTreeMap, time::Duration};

use onecron_client::{
    AccessToken, Error, JobDefinition, LockRequest, NotGranted, Task, Time, Token, blocking,
};
use pyo3::prelude::*;
use tokio::runtime::Handle;

use crate::{
    guard::Guard,
    pending::{Pending, exception},
    program::{self, ProgramSpec},
    this_process::ThisProcess,
};

#[pyclass(frozen)]
pub struct Client(ThisProcess<(onecron_client::Client, Handle)>);

/// As `onecron.Task` passes it: the time in microseconds, the delay, the key, the payload and the parameters.
#[derive(FromPyObject)]
struct NewTask(
    Option<i64>,
    Option<Duration>,
    Option<String>,
    Option<String>,
    BTreeMap<String, String>,
);

impl NewTask {
    fn into_task(self) -> Task {
        let Self(at, delay, key, payload, params) = self;
        let mut task = params
            .into_iter()
            .fold(Task::new(), |task, (name, value)| task.param(name, value));
        if let Some(micros) = at {
            task = task.at(Time::from_micros(micros));
        }
        if let Some(delay) = delay {
            task = task.delay(delay);
        }
        if let Some(key) = key {
            task = task.key(key);
        }
        if let Some(payload) = payload {
            task = task.payload(payload);
        }
        task
    }
}

impl Client {
    fn call<T, F>(&self, call: impl FnOnce(onecron_client::Client) -> F) -> PyResult<Pending>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let (client, runtime) = self.0.get()?;
        Pending::start(runtime, call(client.clone()))
    }
}

#[pymethods]
impl Client {
    /// Without addresses and a token, it reads the environment.
    #[new]
    fn new(given: Option<(Vec<String>, String)>, lease: Duration) -> PyResult<Self> {
        let connect = || {
            let client = match given {
                Some((addresses, token)) => {
                    onecron_client::Client::new(addresses, token.parse::<AccessToken>()?)?
                }
                None => onecron_client::Client::from_env()?,
            };
            let runtime = blocking::Client::new(client.clone())?.runtime().clone();
            Ok(Self(ThisProcess::new((client.with_lease(lease), runtime))))
        };
        connect().map_err(exception)
    }

    /// The guard, and whether losing was for the interval.
    fn lock(
        &self,
        name: &str,
        wait: Duration,
        min_interval: Option<Duration>,
        slots: u32,
        label: Option<&str>,
    ) -> PyResult<Pending> {
        let request = LockRequest::new(name)
            .wait(wait)
            .min_interval(min_interval)
            .slots(slots)
            .label(label);
        self.call(|client| async move {
            Ok(match client.lock_with(request).await? {
                Ok(guard) => (Some(Guard::new(guard)), false),
                Err(why) => (None, why == NotGranted::TooSoon),
            })
        })
    }

    fn holder(&self, name: String) -> PyResult<Pending> {
        self.call(|client| async move {
            Ok(client
                .holder(&name)
                .await?
                .map(|holder| (holder.client, holder.label, holder.token.0)))
        })
    }

    fn fence(&self, name: String, token: u64) -> PyResult<Pending> {
        self.call(|client| async move { client.fence(&name, Token(token)).await })
    }

    fn book(&self, job: String, tasks: Vec<NewTask>) -> PyResult<Pending> {
        self.call(|client| async move {
            client
                .book(&job, tasks.into_iter().map(NewTask::into_task))
                .await
        })
    }

    fn cancel(&self, job: String, key: String) -> PyResult<Pending> {
        self.call(|client| async move { client.cancel(&job, &key).await })
    }

    fn result(&self, job: String, key: String, wait: Duration) -> PyResult<Pending> {
        self.call(|client| async move {
            Ok(client
                .result(&job, &key, wait)
                .await?
                .map(|outcome| outcome.to_string()))
        })
    }

    fn put_job(
        &self,
        job: String,
        handler: String,
        schedule: String,
        timezone: Option<String>,
        options: String,
        params: BTreeMap<String, String>,
    ) -> PyResult<Pending> {
        let definition = JobDefinition {
            schedule,
            timezone,
            options,
            handler: Some(handler),
            params,
            ..JobDefinition::default()
        };
        self.call(|client| async move { client.put_job(&job, definition).await.map(drop) })
    }

    fn delete_job(&self, job: String) -> PyResult<Pending> {
        self.call(|client| async move { client.delete_job(&job).await })
    }

    fn start(&self, spec: ProgramSpec) -> PyResult<Pending> {
        self.call(|client| program::start(client, spec))
    }
}
