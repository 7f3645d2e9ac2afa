//! Delayed tasks, and schedules that are made while a program runs.

use std::time::Duration;

use onecron_protocol::operation::{
    BookTasks, DeleteJob, GetResult, KillJob, NewTask, Period, PutJob,
};

use crate::{Client, Error, JobDefinition, Outcome, Time};

/// One run of a job, to be booked. By default it is due at once.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Task(NewTask);

impl Task {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn at(self, time: Time) -> Self {
        Self(NewTask {
            at: Some(time),
            ..self.0
        })
    }

    /// By the cluster's clock.
    pub fn delay(self, delay: Duration) -> Self {
        Self(NewTask {
            delay: Some(Period(delay)),
            ..self.0
        })
    }

    /// The job runs once for each key.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self(NewTask {
            key: Some(key.into()),
            ..self.0
        })
    }

    pub fn payload(self, payload: impl Into<String>) -> Self {
        Self(NewTask {
            payload: Some(payload.into()),
            ..self.0
        })
    }

    /// One of the job's `params=`.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.params.insert(name.into(), value.into());
        self
    }
}

impl Client {
    /// Books up to 10,000 tasks of a job such as `app:billing/remind`, all or none. Returns how many are new.
    pub async fn book(
        &self,
        job: &str,
        tasks: impl IntoIterator<Item = Task>,
    ) -> Result<u32, Error> {
        let tasks = Vec::from_iter(tasks.into_iter().map(|task| task.0));
        if tasks.is_empty() {
            return Ok(0);
        }
        Ok(self
            .ask(BookTasks {
                job: job.into(),
                tasks,
            })
            .await?
            .data
            .count)
    }

    /// Drops the task with a key, or stops it if it is going. Returns whether there was one.
    pub async fn cancel(&self, job: &str, key: &str) -> Result<bool, Error> {
        let request = KillJob {
            job: job.into(),
            key: Some(key.into()),
            booked: false,
        };
        Ok(self.ask(request).await?.data.count > 0)
    }

    /// Waits for the task with a key to end. `None` if it has not ended in time.
    pub async fn result(
        &self,
        job: &str,
        key: &str,
        wait: Duration,
    ) -> Result<Option<Outcome>, Error> {
        let until = onecron_link::Uptime::now() + wait;
        loop {
            // In short steps, so that a node that has gone quiet is left in time.
            let step = until.remaining().min(onecron_protocol::operation::POLL);
            let request = GetResult {
                job: job.into(),
                key: Some(key.into()),
                scheduled: None,
                wait: Some(Period(step)),
            };
            let outcome = self.ask(request).await?.data.outcome;
            if outcome.is_some() || until.remaining().is_zero() {
                return Ok(outcome);
            }
        }
    }

    /// Creates or replaces one job, such as `app:billing/customer-17` with a `handler`. Returns its next firing.
    pub async fn put_job(
        &self,
        job: &str,
        definition: JobDefinition,
    ) -> Result<Option<Time>, Error> {
        let JobDefinition {
            schedule,
            timezone,
            options,
            command,
            http,
            handler,
            params,
        } = definition;
        let request = PutJob {
            job: job.into(),
            schedule,
            timezone,
            options,
            command,
            http,
            handler,
            params,
            if_match: None,
            if_none_match: None,
        };
        Ok(self.ask(request).await?.data.next)
    }

    /// Removes a job that [`put_job`](Self::put_job) has made. Returns whether there was one.
    pub async fn delete_job(&self, job: &str) -> Result<bool, Error> {
        match self
            .ask(DeleteJob {
                job: job.into(),
                if_match: None,
            })
            .await
        {
            Err(Error::NotFound(_)) => Ok(false),
            result => result.map(|_| true),
        }
    }
}
