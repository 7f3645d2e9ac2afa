//! The same client for code that is not async. Its methods must not be called on a thread of a tokio runtime.
//!
//! ```no_run
//! use onecron_client::{Job, blocking::Client};
//!
//! # fn main() -> Result<(), onecron_client::Error> {
//! let client = Client::from_env()?;
//! if let Some(guard) = client.try_lock("billing", None)? {
//!     println!("billing with token {}", guard.token());
//!     guard.release();
//! }
//!
//! let report = Job::blocking("report", "@daily", |run| {
//!     run.println("done");
//!     Ok(())
//! });
//! let running = client.start(client.program("billing").job(report))?;
//! running.stop(std::time::Duration::from_secs(30));
//! # Ok(())
//! # }
//! ```

use std::time::Duration;

use tokio::runtime::Handle;

use crate::{
    Error, Holder, JobDefinition, LockRequest, NotGranted, Outcome, Program, Task, Time, Token,
    threads,
};

/// Each method is that of [`crate::Client`].
#[derive(Debug, Clone)]
pub struct Client {
    client: crate::Client,
    runtime: Handle,
}

impl Client {
    pub fn new(client: crate::Client) -> Result<Self, Error> {
        Ok(Self {
            client,
            runtime: threads::JOBS.handle()?,
        })
    }

    pub fn from_env() -> Result<Self, Error> {
        Self::new(crate::Client::from_env()?)
    }

    /// Where its calls and its programs' async jobs run.
    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub fn try_lock(
        &self,
        name: &str,
        min_interval: Option<Duration>,
    ) -> Result<Option<Guard>, Error> {
        self.lock(name, Duration::ZERO, min_interval)
    }

    pub fn lock(
        &self,
        name: &str,
        wait: Duration,
        min_interval: Option<Duration>,
    ) -> Result<Option<Guard>, Error> {
        Ok(self
            .lock_with(LockRequest::new(name).wait(wait).min_interval(min_interval))?
            .ok())
    }

    pub fn lock_with(&self, request: LockRequest) -> Result<Result<Guard, NotGranted>, Error> {
        let granted = self.runtime.block_on(self.client.lock_with(request))?;
        Ok(granted.map(|guard| Guard {
            guard,
            runtime: self.runtime.clone(),
        }))
    }

    pub fn holder(&self, name: &str) -> Result<Option<Holder>, Error> {
        self.runtime.block_on(self.client.holder(name))
    }

    pub fn fence(&self, name: &str, token: Token) -> Result<bool, Error> {
        self.runtime.block_on(self.client.fence(name, token))
    }

    pub fn health(&self) -> Result<(), Error> {
        self.runtime.block_on(self.client.health())
    }

    pub fn book(&self, job: &str, tasks: impl IntoIterator<Item = Task>) -> Result<u32, Error> {
        self.runtime.block_on(self.client.book(job, tasks))
    }

    pub fn cancel(&self, job: &str, key: &str) -> Result<bool, Error> {
        self.runtime.block_on(self.client.cancel(job, key))
    }

    pub fn result(&self, job: &str, key: &str, wait: Duration) -> Result<Option<Outcome>, Error> {
        self.runtime.block_on(self.client.result(job, key, wait))
    }

    pub fn put_job(&self, job: &str, definition: JobDefinition) -> Result<Option<Time>, Error> {
        self.runtime.block_on(self.client.put_job(job, definition))
    }

    pub fn delete_job(&self, job: &str) -> Result<bool, Error> {
        self.runtime.block_on(self.client.delete_job(job))
    }

    pub fn program(&self, name: &str) -> Program {
        self.client.program(name)
    }

    /// As [`Program::start`].
    pub fn start(&self, program: Program) -> Result<Running, Error> {
        Ok(Running {
            running: self.runtime.block_on(program.start())?,
            runtime: self.runtime.clone(),
        })
    }

    pub fn close(self) {
        self.runtime.block_on(self.client.close());
    }
}

/// Each method is that of [`crate::Guard`].
#[derive(Debug)]
#[must_use = "dropping the guard releases the lock"]
pub struct Guard {
    guard: crate::Guard,
    runtime: Handle,
}

impl Guard {
    pub fn token(&self) -> Token {
        self.guard.token()
    }

    pub fn is_lost(&self) -> bool {
        self.guard.is_lost()
    }

    pub fn release(self) {
        self.runtime.block_on(self.guard.release());
    }

    pub fn release_within(self, limit: Duration) -> Result<(), Error> {
        self.runtime.block_on(self.guard.release_within(limit))
    }
}

/// Each method is that of [`crate::Running`].
#[derive(Debug)]
#[must_use = "dropping it stops the jobs"]
pub struct Running {
    running: crate::Running,
    runtime: Handle,
}

impl Running {
    pub fn health(&self) -> Result<(), Error> {
        self.running.health()
    }

    pub fn failed(&self) -> Error {
        self.runtime.block_on(self.running.failed())
    }

    pub fn stop(self, grace: Duration) {
        self.runtime.block_on(self.running.stop(grace));
    }
}
