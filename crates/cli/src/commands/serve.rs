//! `onecron serve`

use std::{
    collections::BTreeMap, os::unix::process::CommandExt, path::PathBuf, sync::Arc, time::Duration,
};

use clap::{builder::BoolishValueParser as Flag, value_parser};
use futures_util::StreamExt;
use onecron_core::{NodeName, Problem, limits, model::Profile};
use onecron_link::{Secret, parse_address as address};
use onecron_node::{Config, Controls, Ended, PublicUrl, Seeds, SharedDashboard};
use onecron_schedule::{FileKind, Zone, check_name, parse_duration, parse_tag, parse_targets};
use rustix::process::Signal;
use sd_notify::NotifyState;
use tracing::level_filters::LevelFilter;

use crate::{
    connect::{Target, explained},
    failure::{CliResult, Failure},
    init, logging,
};

/// More voters only slow every claim down. Further nodes join as workers.
const FOUNDERS: usize = 9;

#[derive(clap::Args)]
#[command(after_help = "\
Example, with the same --peers on each of three machines:
  onecron serve --name n1 --peers n1=10.0.0.1:7700,n2=10.0.0.2:7700,n3=10.0.0.3:7700 \\
                --data /var/lib/onecron --secret-file /etc/onecron/secret --jobs /etc/onecron/jobs.cron")]
pub struct Args {
    #[command(flatten)]
    membership: Membership,
    /// Where to listen [default: all addresses, on the port in --peers or 7700]
    #[arg(long, env = "ONECRON_LISTEN", value_name = "HOST:PORT", value_parser = explained(address))]
    listen: Option<String>,
    /// Where other nodes reach this one [default: its entry in --peers, or --listen]
    #[arg(long, env = "ONECRON_ADVERTISE", value_name = "HOST:PORT", value_parser = explained(address))]
    advertise: Option<String>,
    /// The directory in which this node keeps its data. No other node may use it
    #[arg(long, env = "ONECRON_DATA", value_name = "DIR")]
    data: PathBuf,
    /// A cron file, or a directory of them. Changes are picked up
    #[arg(long, env = "ONECRON_JOBS", value_name = "FILE_OR_DIR")]
    jobs: Option<PathBuf>,
    #[command(flatten)]
    shared: Shared,
    /// A tag that jobs can ask for with tags=
    #[arg(long, env = "ONECRON_TAG", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = explained(parse_tag))]
    tag: Vec<(String, String)>,
    /// The availability zone that this node is in
    #[arg(long, env = "ONECRON_ZONE", value_parser = explained(|zone| check_name("zone", zone).map(|()| zone.to_owned())))]
    zone: Option<String>,
    /// This node's share of the jobs that have placement=weighted
    #[arg(long, env = "ONECRON_WEIGHT", default_value = "1", value_parser = value_parser!(u32).range(1..=i64::from(limits::WEIGHT)))]
    weight: u32,
    /// The most runs that this node has going at once. With 0 it runs no jobs, and only votes
    #[arg(long, env = "ONECRON_MAX_RUNNING", default_value = "256", value_parser = value_parser!(u32).range(0..=i64::from(limits::RUNNING)))]
    max_running: u32,
    /// How long this node keeps its locks after it has lost touch with the majority
    #[arg(long, env = "ONECRON_LEASE", default_value = "10s", value_parser = explained(lease))]
    lease: Duration,
    /// When this node is stopped, how long its runs get to finish
    #[arg(long, env = "ONECRON_GRACE", default_value = "1h", value_parser = explained(parse_duration))]
    grace: Duration,
    /// The Unix user for jobs that name none, so that they cannot read the secret [default: the node's own]
    #[arg(long, env = "ONECRON_USER")]
    user: Option<String>,
    /// Tell these URLs when the cluster itself is in trouble. Give every voter the same URLs
    #[arg(
        long,
        env = "ONECRON_NOTIFY",
        value_name = "URL,…",
        hide_env_values = true
    )]
    notify: Option<String>,
    /// Send mail through this server, not through sendmail
    #[arg(long, env = "ONECRON_SMTP", value_name = "URL", hide_env_values = true)]
    smtp: Option<String>,
    /// Do not mail a job's output to its user when it has no MAILTO
    #[arg(long, env = "ONECRON_NO_OWNER_MAIL", value_parser = Flag::new())]
    no_owner_mail: bool,
    /// More names or addresses under which callers over HTTP reach this node
    #[arg(long, env = "ONECRON_TLS_NAME", value_name = "NAME,…", value_delimiter = ',', value_parser = explained(tls_name))]
    tls_name: Vec<String>,
    /// Your own certificate chain in PEM, for callers over HTTP that ask for one of its names
    #[arg(
        long,
        env = "ONECRON_TLS_CERT",
        value_name = "FILE",
        requires = "tls_key"
    )]
    tls_cert: Option<PathBuf>,
    /// Its private key in PEM
    #[arg(
        long,
        env = "ONECRON_TLS_KEY",
        value_name = "FILE",
        requires = "tls_cert"
    )]
    tls_key: Option<PathBuf>,
    /// Also serve the dashboard here, over HTTPS, to people who sign in with an API token
    #[arg(long, env = "ONECRON_UI_LISTEN", value_name = "HOST:PORT", value_parser = explained(ui_address))]
    ui_listen: Option<String>,
    /// Let a proxy sign people in. It sends its own API token, and the user's name in this header
    #[arg(
        long,
        env = "ONECRON_UI_USER_HEADER",
        value_name = "HEADER",
        requires = "ui_listen"
    )]
    ui_user_header: Option<axum::http::HeaderName>,
    /// The dashboard's address as people open it. Alerts link to it [default: that of --ui-listen]
    #[arg(long, env = "ONECRON_PUBLIC_URL", value_name = "URL", value_parser = explained(str::parse::<PublicUrl>))]
    public_url: Option<PublicUrl>,
    /// Copy what jobs print to the log
    #[arg(long, env = "ONECRON_LOG_OUTPUT", value_parser = Flag::new())]
    log_output: bool,
    /// The most disk space for the output of runs. Less is used if the disk is nearly full
    #[arg(
        long,
        env = "ONECRON_MAX_OUTPUT",
        value_name = "SIZE",
        default_value = "1GiB"
    )]
    max_output: bytesize::ByteSize,
    /// Give runs no cgroups, even where that is possible
    #[arg(long, env = "ONECRON_NO_CGROUP", value_parser = Flag::new())]
    no_cgroup: bool,
    /// How the node writes its log
    #[arg(long, env = "ONECRON_LOG_FORMAT", default_value = "text")]
    log_format: logging::Format,
    /// How much the node logs: error, warn, info or debug
    #[arg(long, env = "ONECRON_LOG_LEVEL", default_value = "info")]
    log_level: LevelFilter,
    #[arg(long, hide = true)]
    clock_offset_file: Option<PathBuf>,
}

// Which cluster a node belongs to, and as what. `setup` has these flags too.
#[derive(clap::Args)]
pub struct Membership {
    /// This node's name [default: the host name]
    #[arg(long, env = "ONECRON_NAME", value_parser = explained(str::parse::<NodeName>))]
    pub name: Option<NodeName>,
    /// The nodes that found the cluster, this one included. Without this or --join, the node is a cluster of one
    #[arg(long, env = "ONECRON_PEERS", value_name = "NAME=HOST:PORT,…", value_delimiter = ',', value_parser = explained(peer))]
    peers: Vec<(NodeName, String)>,
    /// Join the running cluster that has a node at this address
    #[arg(long, env = "ONECRON_JOIN", value_name = "HOST:PORT,…", value_delimiter = ',', value_parser = explained(address), conflicts_with = "peers")]
    join: Vec<String>,
    /// Run jobs, but do not vote. Needs --join
    #[arg(long, env = "ONECRON_WORKER", value_parser = Flag::new())]
    pub worker: bool,
}

/// The flags that `dev` passes on to its nodes.
#[derive(clap::Args)]
pub struct Shared {
    /// The files have a user column, as /etc/crontab has
    #[arg(long, env = "ONECRON_SYSTEM", value_parser = Flag::new())]
    system: bool,
    /// The time zone of jobs that name none. It counts only when the cluster first forms [default: the machine's]
    #[arg(long, env = "ONECRON_TIMEZONE", value_name = "ZONE", value_parser = explained(Zone::named))]
    timezone: Option<Zone>,
    /// Record firings and execute nothing, until `onecron go-live`
    #[arg(long, env = "ONECRON_DRY_RUN", value_parser = Flag::new())]
    pub dry_run: bool,
    /// Give jobs this process's environment, except ONECRON_*
    #[arg(long, env = "ONECRON_INHERIT_ENV", value_parser = Flag::new())]
    inherit_env: bool,
}

impl Shared {
    pub fn kind(&self) -> FileKind {
        if self.system {
            FileKind::System
        } else {
            FileKind::User
        }
    }

    pub fn to_args(&self) -> Vec<String> {
        let flags = [
            (self.system, "--system"),
            (self.dry_run, "--dry-run"),
            (self.inherit_env, "--inherit-env"),
        ];
        let flags = flags
            .into_iter()
            .filter(|(set, _)| *set)
            .map(|(_, flag)| flag.to_owned());
        flags
            .chain(
                self.timezone
                    .as_ref()
                    .map(|zone| format!("--timezone={}", zone.name())),
            )
            .collect()
    }
}

fn peer(text: &str) -> Result<(NodeName, String), Problem> {
    let unnamed = || {
        Problem::new(
            format!("`{text}` has no name"),
            "write each peer as NAME=HOST:PORT, as in n1=10.0.0.1:7700",
        )
    };
    let (name, at) = text.split_once('=').ok_or_else(unnamed)?;
    Ok((name.trim().parse()?, address(at)?))
}

/// `:PORT` is all addresses.
fn ui_address(text: &str) -> Result<String, Problem> {
    match text.trim().rsplit_once(':') {
        Some(("", port)) if port.parse::<u16>().is_ok() => Ok(format!(":{port}")),
        Some(_) => address(text),
        None => Err(Problem::new(
            format!("`{text}` needs both a host and a port"),
            "write 10.0.0.1:7780, or :7780 for all of this machine's addresses",
        )),
    }
}

pub fn lease(text: &str) -> Result<Duration, Problem> {
    let out_of_range = || {
        Problem::new(
            "the lease is out of range",
            "use 1s to 1h; it must outlast an election",
        )
    };
    Some(parse_duration(text)?)
        .filter(|term| limits::LEASE.contains(term))
        .ok_or_else(out_of_range)
}

impl Membership {
    pub fn name(&self) -> Result<NodeName, Problem> {
        self.name
            .clone()
            .map_or_else(|| onecron_node::hostname().parse(), Ok)
    }

    pub fn seeds(&self, name: &NodeName) -> CliResult<Seeds> {
        if !self.join.is_empty() {
            return Ok(Seeds::Join(self.join.clone()));
        }
        if self.worker {
            return Err(Failure::usage(
                "a worker cannot found a cluster",
                "give it --join with a node's address, and no --peers",
            ));
        }

        let peers: BTreeMap<_, _> = self.peers.iter().cloned().collect();
        let addresses: std::collections::BTreeSet<_> = peers.values().collect();
        if peers.is_empty() {
            Ok(Seeds::Alone)
        } else if addresses.len() < self.peers.len() {
            Err(Failure::usage(
                "--peers has a name or an address twice",
                "list each node once",
            ))
        } else if peers.len() > FOUNDERS {
            Err(Failure::usage(
                format!("--peers has more than {FOUNDERS} nodes"),
                "list three or five; start the rest with --join --worker",
            ))
        } else if !peers.contains_key(name) {
            Err(Failure::usage(
                format!("this node, {name}, is not in --peers"),
                "give it its name from that list with --name",
            ))
        } else {
            Ok(Seeds::Peers(peers))
        }
    }
}

fn config(args: Args, target: &Target) -> CliResult<Config> {
    let name = args.membership.name()?;
    let seeds = args.membership.seeds(&name)?;
    let secret_file = target.secret_file.as_ref().ok_or_else(|| {
        Failure::usage(
            "a node needs the cluster's secret; there is no default",
            "make one with `onecron secret > FILE`, and pass --secret-file FILE",
        )
    })?;

    let own = args
        .membership
        .peers
        .iter()
        .find(|(peer, _)| *peer == name)
        .and_then(|(_, address)| address.rsplit_once(':'));
    let everywhere = format!(":{}", own.map_or("7700", |(_, port)| port));
    let tags: BTreeMap<_, _> = args.tag.iter().cloned().collect();
    if tags.len() < args.tag.len() {
        return Err(Failure::usage(
            "--tag has a key twice",
            "a node has one value for each key; use two keys, as in --tag db --tag web",
        ));
    }

    // A file that is missing is better explained by reading it.
    let is_trusted = onecron_node::trusted::check(secret_file);
    let secret = Secret::read(secret_file)?;
    is_trusted?;

    Ok(Config {
        listen: args.listen.unwrap_or(everywhere),
        name,
        advertise: args.advertise,
        seeds,
        worker: args.membership.worker,
        data: args.data,
        secret,
        jobs: args.jobs,
        kind: args.shared.kind(),
        timezone: args.shared.timezone.map(|zone| zone.name().to_owned()),
        profile: Profile {
            tags,
            zone: args.zone,
            weight: args.weight,
            max_running: args.max_running,
        },
        lease: args.lease,
        grace: args.grace,
        dry_run: args.shared.dry_run,
        log_output: args.log_output,
        tls_names: args.tls_name,
        tls_files: args
            .tls_cert
            .zip(args.tls_key)
            .map(|(certificate, key)| onecron_node::TlsFiles { certificate, key }),
        public_url: args
            .public_url
            .or_else(|| PublicUrl::of_listener(args.ui_listen.as_deref()?)),
        dashboard: args.ui_listen.map(|listen| SharedDashboard {
            listen,
            user_header: args.ui_user_header.map(|name| name.to_string()),
        }),
        output_bytes: args.max_output.as_u64(),
        use_cgroups: !args.no_cgroup,
        user: args.user,
        inherit_env: args.shared.inherit_env,
        notify: args
            .notify
            .as_deref()
            .map(parse_targets)
            .transpose()
            .map_err(|problem| problem.in_file("--notify"))?
            .unwrap_or_default(),
        smtp: args.smtp.map(|url| url.parse()).transpose()?,
        mail_owner: !args.no_owner_mail,
        clock_offset_file: args.clock_offset_file,
    })
}

pub fn run(args: Args, target: &Target) -> CliResult {
    if std::process::id() == 1 {
        return crate::block_on(init::run());
    }
    #[cfg(target_arch = "x86_64")]
    crate::memory::return_when_idle();
    let log = logging::start(args.log_format, args.log_level);
    let runtime = onecron_node::runtime()?;
    let ended = runtime.block_on(async {
        let controls = Arc::<Controls>::default();
        tokio::spawn(steer(controls.clone())?);
        CliResult::Ok(onecron_node::serve(config(args, target)?, &controls).await?)
    });

    runtime.shutdown_background();
    if ended? == Ended::MustRestart {
        drop(log);
        return Err(init::own_command().exec().into());
    }
    Ok(())
}

/// Passes signals on to the node, and its progress to systemd.
fn steer(controls: Arc<Controls>) -> std::io::Result<impl Future<Output = ()>> {
    let mut signals = crate::signals::of([Signal::TERM, Signal::INT, Signal::HUP])?;
    let tell = |state| drop(sd_notify::notify(&[state]));
    Ok(async move {
        // Ready does not wait for a majority: the first node of a cluster must come up without one.
        let announce = async {
            controls.listening().await;
            tell(NotifyState::Ready)
        };

        let obey = async {
            while let Some(signal) = signals.next().await {
                if signal == Signal::HUP {
                    controls.reload();
                } else {
                    tell(NotifyState::Stopping);
                    controls.stop();
                }
            }
        };
        tokio::join!(announce, obey);
    })
}

fn tls_name(text: &str) -> Result<String, Problem> {
    let name = text.trim().to_lowercase();
    let is_label = |label: &str| {
        !label.is_empty()
            && label
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    if name.parse::<std::net::IpAddr>().is_err()
        && !name.trim_start_matches("*.").split('.').all(is_label)
    {
        return Err(Problem::new(
            format!("`{text}` is not a host's name or address"),
            "write it without a port, as in onecron.infra.svc",
        ));
    }
    Ok(name)
}
