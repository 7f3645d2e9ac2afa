//! How a node is set up.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use onecron_core::{NodeName, Problem, membership::Seeds, model::Profile};
use onecron_link::{Secret, parse_address};
use onecron_schedule::FileKind;

use crate::base::{public_url::PublicUrl, smtp::Smtp};

pub struct Config {
    pub name: NodeName,
    /// `HOST:PORT`, or `:PORT` for all addresses, of IPv4 and IPv6.
    pub listen: String,
    /// Where other nodes reach it. By default its entry among the peers, or else what it listens on.
    pub advertise: Option<String>,
    pub seeds: Seeds,
    pub worker: bool,
    pub data: PathBuf,
    pub secret: Secret,
    /// A cron file, or a directory of them.
    pub jobs: Option<PathBuf>,
    pub kind: FileKind,
    /// For a cluster that forms now. By default the machine's.
    pub timezone: Option<String>,
    pub profile: Profile,
    pub lease: Duration,
    pub grace: Duration,
    pub dry_run: bool,
    pub log_output: bool,
    /// The most disk space that the output of runs may take.
    pub output_bytes: u64,
    /// Whether each run gets a cgroup, where the node may make one.
    pub use_cgroups: bool,
    pub inherit_env: bool,
    /// Whom jobs that name no user run as. By default the node's own user, who can read the secret.
    pub user: Option<String>,
    /// The URLs that are told of the cluster's own trouble.
    pub notify: Vec<String>,
    pub smtp: Option<Smtp>,
    /// Whether output goes to the job's user when there is no `MAILTO`, as under cron.
    pub mail_owner: bool,
    /// A file with seconds to add to the wall clock, for tests of a wrong clock.
    pub clock_offset_file: Option<PathBuf>,
    /// More names for the certificates that the node makes for itself.
    pub tls_names: Vec<String>,
    pub tls_files: Option<TlsFiles>,
    pub dashboard: Option<SharedDashboard>,
    /// Where alerts link to.
    pub public_url: Option<PublicUrl>,
}

/// A port on which people sign in to the dashboard.
#[derive(Debug, Clone)]
pub struct SharedDashboard {
    /// As [`Config::listen`].
    pub listen: String,
    /// With this, a proxy signs people in. It shows its own API token, and names the user in this header.
    pub user_header: Option<String>,
}

/// The operator's own certificate for callers over HTTP, in PEM.
#[derive(Debug, Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Config {
    /// The cron files that the node proposes to the cluster. A worker has none.
    pub(crate) fn own_files(&self) -> Option<&PathBuf> {
        if self.worker {
            None
        } else {
            self.jobs.as_ref()
        }
    }

    /// A node that votes and runs no commands, as a service that embeds one wants it. `peers` has
    /// each founding node's name and `host:port`, this one's included.
    pub fn voter(
        name: &str,
        peers: &[(&str, &str)],
        data: impl Into<PathBuf>,
        secret: Secret,
    ) -> Result<Self, Problem> {
        let name: NodeName = name.parse()?;
        let peers = peers
            .iter()
            .map(|(name, address)| Ok((name.parse()?, parse_address(address)?)));
        let peers = peers.collect::<Result<BTreeMap<_, _>, Problem>>()?;
        let unlisted = || {
            Problem::new(
                format!("this node, {name}, is not among the peers"),
                "list it too",
            )
        };

        Ok(Self {
            listen: peers.get(&name).ok_or_else(unlisted)?.clone(),
            name,
            advertise: None,
            seeds: Seeds::Peers(peers),
            worker: false,
            data: data.into(),
            secret,
            jobs: None,
            kind: FileKind::User,
            timezone: None,
            profile: Profile {
                max_running: 0,
                ..Profile::default()
            },
            lease: Duration::from_secs(10),
            grace: Duration::from_secs(10),
            dry_run: false,
            log_output: false,
            output_bytes: 64 << 20,
            use_cgroups: false,
            inherit_env: false,
            user: None,
            notify: Vec::new(),
            smtp: None,
            mail_owner: false,
            clock_offset_file: None,
            tls_names: Vec::new(),
            tls_files: None,
            dashboard: None,
            public_url: None,
        })
    }
}
