//! In-process jobs: every process of a program registers the same jobs, and exactly one runs each firing.

mod offers;
mod run;

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use onecron_link::session::Session;
use onecron_protocol::{
    Epoch, JobName, NodeName, Profile,
    lease::{Applicant, Command},
    limits,
    operation::{CALL_TIME, JobPlan, PlanProgram, ProgramJob, RegisterProgram},
};
use tokio::time::timeout;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{Client, Error, client::process_name};
pub use run::Run;

/// Whatever made a run fail. Its text is recorded.
pub type JobError = Box<dyn std::error::Error + Send + Sync>;

type Handler = Arc<dyn Fn(Run) -> BoxFuture<'static, Result<(), JobError>> + Send + Sync>;

/// A name, a schedule and the code to run.
pub struct Job {
    spec: ProgramJob,
    handler: Handler,
}

impl Job {
    /// The schedule is one of a cron file. An error or a panic is a failed run.
    ///
    /// A run is stopped by dropping its future: on a timeout, on `onecron kill`, and before its lock
    /// can go to another process. Work that outlives the future, such as a spawned task, is not.
    pub fn new<F>(
        name: &str,
        schedule: &str,
        run: impl Fn(Run) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), JobError>> + Send + 'static,
    {
        let spec = ProgramJob {
            name: name.into(),
            schedule: schedule.into(),
            options: String::new(),
            timezone: String::new(),
        };
        Self {
            spec,
            handler: Arc::new(move |context| run(context).boxed()),
        }
    }

    /// Options as in a cron file, such as `"retries=2 timeout=10m"`.
    pub fn options(mut self, options: &str) -> Self {
        self.spec.options = options.into();
        self
    }

    /// The zone of its schedule, if not the cluster's.
    pub fn timezone(mut self, zone: &str) -> Self {
        self.spec.timezone = zone.into();
        self
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job")
            .field(&self.spec)
            .finish_non_exhaustive()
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
}

impl Client {
    /// A job `report` of the program `billing` is known to the cluster as `app:billing/report`.
    pub fn program(&self, name: &str) -> Program {
        Program {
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
        } = self;
        let (specs, handlers): (Vec<_>, Vec<_>) =
            jobs.into_iter().map(|job| (job.spec, job.handler)).unzip();
        let plan = client
            .remote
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

        let session = client.remote.session(
            client.lease,
            Applicant::Program {
                name,
                epoch,
                profile,
                serves,
            },
        );
        session.opened().await?;
        let registration = RegisterProgram {
            program,
            jobs: specs,
        };
        client.remote.ask(registration.clone()).await?;

        let abort = CancellationToken::new();
        let process = Arc::new(Process {
            client,
            session,
            registration,
            jobs,
            tasks: TaskTracker::new(),
            abort: abort.clone(),
        });

        tokio::spawn(
            abort
                .clone()
                .run_until_cancelled_owned(offers::follow(process.clone())),
        );
        Ok(Running {
            process,
            _abort: abort.drop_guard(),
        })
    }
}

/// A process that takes firings. Dropping it stops its runs.
#[must_use = "dropping it stops the jobs"]
pub struct Running {
    process: Arc<Process>,
    _abort: DropGuard,
}

impl Running {
    /// Takes no new firings, gives the runs that are going `grace` to finish, and reports their results.
    pub async fn stop(self, grace: Duration) {
        let Process {
            session,
            tasks,
            abort,
            ..
        } = &*self.process;
        // Claims that were sent before this are answered before it, so none is granted afterwards.
        drop(timeout(CALL_TIME, session.send(Command::Stopping)).await);
        tasks.close();
        drop(timeout(grace, tasks.wait()).await);
        abort.cancel();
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
