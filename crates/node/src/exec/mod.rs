//! Running jobs: the scheduler's driver, the runner, the warden and its keepers, output and alerts.
//!
//! It reaches the cluster as any holder of a lease does, and knows nothing of how clients are answered.

pub mod alerts;
pub mod files;
pub mod fitness;
pub mod keeper;
pub mod output;
pub mod runner;
pub mod scheduler;
pub mod undelivered;
pub mod warden;
mod web;

use std::sync::Arc;

use files::FileReport;
use fitness::Fitness;
use onecron_core::{FORMAT, Problem, model::Settings, request::Applicant};
use onecron_link::session::Session;
use onecron_schedule::Zone;
use output::Outputs;
use parking_lot::Mutex;
use runner::Runner;
use undelivered::Undelivered;
use warden::Warden;
use web::Web;

use crate::{
    base::{config::Config, controls::Controls},
    cluster::{
        Cluster,
        disk::{Dir, Meta},
        leader::OwnLink,
    },
};

/// What the tasks that run jobs share.
pub struct Executor {
    pub cluster: Arc<Cluster>,
    pub config: Arc<Config>,
    pub controls: Arc<Controls>,
    pub session: Session,
    pub runner: Runner,
    pub warden: Warden,
    pub fitness: Arc<Fitness>,
    pub outputs: Arc<Outputs>,
    pub files: Mutex<FileReport>,
    pub undelivered: Undelivered,
    web: Web,
}

/// The parts of an executor that must be there before the store is opened.
pub struct Groundwork {
    warden: Warden,
    fitness: Arc<Fitness>,
    outputs: Outputs,
}

impl Groundwork {
    /// Ends what is left of the last process's runs, since a new lease frees their locks. Output may
    /// have to make room for the store.
    pub async fn lay(config: &Config, dir: &Dir) -> Result<Self, Problem> {
        let fitness = Arc::<Fitness>::default();
        let warden = Warden::new(config, &dir.path, fitness.clone()).await?;
        let outputs = Outputs::open(dir.path.join("output"), config.output_bytes)
            .map_err(|error| dir.failed(error))?;
        Ok(Self {
            warden,
            fitness,
            outputs,
        })
    }
}

impl Executor {
    /// Applies for the node's lease.
    pub fn start(
        groundwork: Groundwork,
        cluster: Arc<Cluster>,
        config: Arc<Config>,
        controls: Arc<Controls>,
    ) -> Result<Self, Problem> {
        // It counts only in a cluster that forms now, and a node that may found one has checked that it has a zone.
        let local = Zone::local().unwrap_or(Zone::utc());
        let timezone = config.timezone.as_deref().unwrap_or(local.name()).into();
        let applicant = Applicant::Node {
            name: config.name.clone(),
            epoch: cluster.epoch(),
            profile: config.profile.clone(),
            settings: Settings {
                timezone,
                dry_run: config.dry_run,
            },
            format: FORMAT,
            authorities: config.secret.fingerprints()?,
        };

        let unreported = cluster
            .disk
            .get(Meta::Unreported)
            .map_err(|error| cluster.disk.failed(error))?;
        let session = Session::start(
            OwnLink(cluster.clone()),
            config.lease,
            applicant,
            unreported.unwrap_or_default(),
        );

        Ok(Self {
            session,
            runner: Runner::new(&config),
            warden: groundwork.warden,
            fitness: groundwork.fitness,
            outputs: Arc::new(groundwork.outputs),
            files: Mutex::default(),
            undelivered: Undelivered::default(),
            web: Web::default(),
            cluster,
            config,
            controls,
        })
    }
}
