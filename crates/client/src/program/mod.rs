//! In-process jobs: every process of a program registers the same jobs, and exactly one runs each firing.

mod job;
mod offers;
mod options;
mod run;
mod supervise;

use std::{collections::HashMap, fmt, io::Write, sync::Arc, time::Duration};

use onecron_link::{Uptime, session::Session};
use onecron_protocol::{
    Epoch, JobName, NodeName, Profile,
    lease::{Applicant, Command},
    limits,
    operation::{CALL_TIME, JobPlan, PlanProgram, RegisterProgram},
};
use tokio::time::timeout;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{Client, Error, Problem, client::process_name};
use job::Handler;
pub use job::{Job, JobError, Trial};
pub use options::{Missed, OnLost, Overlap};
pub use run::{Hold, Run};

/// For a run that has been dropped to send the rest of its output.
const WINDING_UP: Duration = Duration::from_secs(1);

/// Is told when the cluster refuses a running program.
struct Alarm(Box<dyn Fn(&Error) + Send + Sync>);

impl fmt::Debug for Alarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Alarm")
    }
}

/// A program's jobs, before it starts to run them.
#[derive(Debug)]
#[must_use = "nothing runs before `start`"]
pub struct Program {
    client: Client,
    name: String,
    jobs: Vec<Job>,
    profile: Profile,
    alarm: Alarm,
}

impl Client {
    /// A job `report` of the program `billing` is known to the cluster as `app:billing/report`.
    pub fn program(&self, name: &str) -> Program {
        let program = name.to_owned();
        let print = move |error: &Error| {
            let Problem { message, hint, .. } = error.problem();
            let _ = writeln!(
                std::io::stderr(),
                "onecron: the jobs of {program} have stopped: {message}; {hint}"
            );
        };
        Program {
            alarm: Alarm(Box::new(print)),
            client: self.clone(),
            name: name.into(),
            jobs: Vec::new(),
            profile: Profile::default(),
        }
    }
}

/// What the tasks of a running program share.
struct Process {
    client: Client,
    session: Session,
    registration: RegisterProgram,
    jobs: HashMap<JobName, (JobPlan, Handler)>,
    /// Claims in flight, and runs.
    tasks: TaskTracker,
    abort: CancellationToken,
}

impl Program {
    pub fn job(mut self, job: Job) -> Self {
        self.jobs.push(job);
        self
    }

    /// Runs that this process takes at once: 256 by default, and 10,000 at most. When all processes are full, firings wait in order.
    pub fn max_running(mut self, runs: u32) -> Self {
        self.profile.max_running = runs.clamp(1, limits::RUNNING);
        self
    }

    /// A tag that jobs can ask for with `tags=`.
    pub fn tag(mut self, key: &str, value: &str) -> Self {
        self.profile.tags.insert(key.into(), value.into());
        self
    }

    /// Its availability zone, and its share under `placement=weighted`.
    pub fn placed(mut self, zone: Option<&str>, weight: u32) -> Self {
        (self.profile.zone, self.profile.weight) =
            (zone.map(Into::into), weight.clamp(1, limits::WEIGHT));
        self
    }

    /// What is called if the cluster refuses the program after its start, as when its API token is revoked. Its jobs
    /// then do not run. By default a line is printed to standard error.
    pub fn on_failure(mut self, tell: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        self.alarm = Alarm(Box::new(tell));
        self
    }

    /// Makes these the program's jobs, and starts to take its share of their firings.
    ///
    /// While processes differ, the newest definition that a live one has is in force. The others run only the jobs
    /// that they define in the same way.
    pub async fn start(self) -> Result<Running, Error> {
        let Self {
            client,
            name: program,
            jobs,
            profile,
            alarm,
        } = self;
        let (specs, handlers): (Vec<_>, Vec<_>) = jobs
            .into_iter()
            .map(|job| (job.spec(), job.handler))
            .unzip();
        let plan = client
            .ask(PlanProgram {
                program: program.clone(),
                jobs: specs.clone(),
            })
            .await?
            .data;
        let serves = Arc::new(plan.serves());
        let jobs: HashMap<_, _> = plan
            .jobs
            .into_iter()
            .zip(handlers)
            .map(|(job, handler)| (job.name.clone(), (job, handler)))
            .collect();

        // Containers share process ids, and may share a host name.
        let name: NodeName =
            format!("{}/{}-{:04x}", plan.file, process_name(), fastrand::u16(..)).parse()?;
        let epoch = Epoch {
            store: fastrand::u64(..),
            ..Epoch::default()
        };

        let session = client.open_session(Applicant::Program {
            name,
            epoch,
            profile,
            serves,
        });
        session.opened().await?;
        let registration = RegisterProgram {
            program,
            jobs: specs,
        };
        client.ask(registration.clone()).await?;

        let abort = CancellationToken::new();
        let process = Arc::new(Process {
            client,
            session,
            registration,
            jobs,
            tasks: TaskTracker::new(),
            abort: abort.clone(),
        });

        // Claims are made on the caller's runtime, so that one that is blocked takes no new runs.
        tokio::spawn(
            abort
                .clone()
                .run_until_cancelled_owned(offers::follow(process.clone())),
        );
        tokio::spawn(
            abort
                .clone()
                .run_until_cancelled_owned(raise_alarms(process.session.clone(), alarm)),
        );
        Ok(Running {
            process,
            _abort: abort.drop_guard(),
        })
    }
}

async fn raise_alarms(session: Session, alarm: Alarm) {
    let mut standing = session.standing();
    loop {
        alarm.0(&session.failure(false).await);
        if standing
            .wait_for(|now| now.rejected.is_none())
            .await
            .is_err()
        {
            return;
        }
    }
}

/// A process that takes firings. Dropping it stops its runs.
#[must_use = "dropping it stops the jobs"]
pub struct Running {
    process: Arc<Process>,
    _abort: DropGuard,
}

impl Running {
    /// Whether it can take firings now, as for a readiness probe. It asks no node.
    pub fn health(&self) -> Result<(), Error> {
        let standing = self.process.session.standing().borrow().clone();
        match standing.rejected {
            Some(error) => Err(error),
            None if standing.safe_until > Uptime::now() => Ok(()),
            None => Err(Error::unavailable(
                "the program's lease could not be renewed",
            )),
        }
    }

    /// Resolves when the cluster refuses the program, as when its API token is revoked. An outage is no refusal.
    pub async fn failed(&self) -> Error {
        self.process.session.failure(false).await
    }

    /// Takes no new firings, and gives the runs that are going `grace` to finish. Those that have not are told to
    /// stop, and have their job's own grace for that. Then it reports their results. Blocking work that outlasts
    /// both keeps its lock for as long as the process lives.
    pub async fn stop(self, grace: Duration) {
        let Process {
            session,
            tasks,
            abort,
            jobs,
            ..
        } = &*self.process;
        // Claims that were sent before this are answered before it, so none is granted afterwards.
        drop(timeout(CALL_TIME, session.send(Command::Stopping)).await);
        tasks.close();
        drop(timeout(grace, tasks.wait()).await);
        abort.cancel();
        let to_stop = jobs.values().map(|(_, handler)| handler.grace).max();
        if timeout(to_stop.unwrap_or_default() + WINDING_UP, tasks.wait())
            .await
            .is_err()
        {
            // Some work cannot be stopped. It keeps the lease until it has ended.
            return;
        }
        drop(timeout(CALL_TIME, session.settled()).await);
        session.close().await;
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running")
            .field("jobs", &self.process.jobs.keys())
            .finish_non_exhaustive()
    }
}
