//! `onecron dev`: three real nodes as child processes, and a readable account of what they do.

use std::{
    io,
    net::TcpListener,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use futures_util::StreamExt;
use onecron_core::{Problem, span};
use onecron_link::Secret;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    sync::mpsc,
};

use super::{check, serve::Shared};
use crate::{
    dev_cluster::DevDir,
    failure::{CliResult, Failure},
    print,
};

const NODES: [&str; 3] = ["n1", "n2", "n3"];

/// Long enough to watch the others take over from a node that was killed.
const RESTART: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// A cron file or a directory of them. Its commands really run, unless you pass --dry-run [default: an example]
    file: Option<PathBuf>,
    #[command(flatten)]
    shared: Shared,
}

enum News {
    Started(Option<Pid>),
    Line(String),
    Ended,
    RestartDue,
}

pub async fn run(args: Args) -> CliResult {
    if let Some(file) = &args.file {
        check::load(file, args.shared.kind())?;
    }
    let listeners = NODES
        .iter()
        .map(|_| TcpListener::bind("127.0.0.1:0"))
        .collect::<io::Result<Vec<_>>>()?;
    let addresses = listeners
        .into_iter()
        .map(|listener| Ok(listener.local_addr()?.to_string()))
        .collect::<io::Result<Vec<_>>>()?;
    let dir = DevDir::create(&addresses, &Secret::generate()?)?;
    let file = args.file.clone().unwrap_or(dir.path().join("example.cron"));
    if args.file.is_none() {
        std::fs::write(
            &file,
            concat!("# onecron file: user\n", include_str!("../example.cron")),
        )?;
    }

    let (sender, mut news) = mpsc::channel(1_024);
    let start = |index: usize| {
        tokio::spawn(tend(
            index,
            command(index, &addresses, &dir, &file, &args.shared),
            sender.clone(),
        ))
    };

    (0..NODES.len()).for_each(|index| drop(start(index)));
    let mut stops = crate::signals::of([Signal::INT, Signal::TERM])?;
    let mut watch = Watch {
        pids: [None; 3],
        running: NODES.len(),
        ready: 0,
        ending: None,
        term: 0,
    };

    while watch.running > 0 || watch.ending.is_none() {
        let (index, item) = tokio::select! {
            Some(item) = news.recv() => item,
            _ = stops.next() => { watch.stop(Ok(())); continue }
        };
        match item {
            News::Started(pid) => {
                watch.pids[index] = pid;
                if watch.ending.is_some()
                    && let Some(pid) = pid
                {
                    let _ = kill_process(pid, Signal::TERM);
                }
            }
            News::Line(line) => {
                let was_ready = watch.ready;
                watch
                    .show(NODES[index], &line)
                    .unwrap_or_else(|failure| watch.stop(Err(failure)));
                if was_ready < NODES.len() && watch.ready == NODES.len() {
                    watch.greet(&addresses, &file, args.shared.dry_run);
                }
            }
            News::Ended => {
                (watch.pids[index], watch.running) = (None, watch.running - 1);
                if watch.ending.is_none() && watch.ready < NODES.len() {
                    watch.stop(Err(Problem::new(
                        format!("{} did not start", NODES[index]),
                        "its own message is above",
                    )
                    .into()));
                } else if watch.ending.is_none() {
                    print::note(format_args!(
                        "{} is gone; it will be started again in {}",
                        NODES[index],
                        span(RESTART)
                    ));
                }
            }
            News::RestartDue if watch.ending.is_none() => {
                watch.running += 1;
                start(index);
            }
            News::RestartDue => {}
        }
    }
    watch.ending.unwrap_or(Ok(()))
}

fn command(
    index: usize,
    addresses: &[String],
    dir: &DevDir,
    file: &Path,
    shared: &Shared,
) -> Command {
    let peers: Vec<_> = NODES
        .iter()
        .zip(addresses)
        .map(|(name, address)| format!("{name}={address}"))
        .collect();
    let mut command = Command::new(std::env::current_exe().unwrap_or("onecron".into()));
    command.args([
        "serve",
        "--name",
        NODES[index],
        "--listen",
        &addresses[index],
        "--peers",
        &peers.join(","),
    ]);
    command
        .arg("--data")
        .arg(dir.path().join(NODES[index]))
        .arg("--secret-file")
        .arg(dir.secret_file())
        .arg("--jobs")
        .arg(file);
    command
        .args([
            "--lease=3s",
            "--grace=2s",
            "--log-output",
            "--log-format=json",
            "--no-owner-mail",
        ])
        .args(shared.to_args());
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("ONECRON_"))
    {
        command.env_remove(name);
    }

    // A group of its own, so that Ctrl-C reaches it once, through this process.
    command
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());

    // SAFETY: one system call, with no allocation and no lock.
    unsafe {
        command.pre_exec(|| {
            Ok(rustix::process::set_parent_process_death_signal(Some(
                Signal::KILL,
            ))?)
        })
    };
    command
}

/// Starts a node and passes on its log.
async fn tend(index: usize, mut command: Command, news: mpsc::Sender<(usize, News)>) {
    let tell = async |item| drop(news.send((index, item)).await);
    match command.spawn() {
        Ok(mut child) => {
            tell(News::Started(
                child.id().and_then(|pid| Pid::from_raw(pid as i32)),
            ))
            .await;
            if let Some(log) = child.stderr.take() {
                let mut lines = BufReader::new(log).lines();
                while let Ok(Some(line)) = lines.next_line().await {
                    tell(News::Line(line)).await;
                }
            }
            drop(child.wait().await);
        }
        Err(error) => tell(News::Line(error.to_string())).await,
    }

    tell(News::Ended).await;
    tokio::time::sleep(RESTART).await;
    tell(News::RestartDue).await;
}

struct Watch {
    pids: [Option<Pid>; 3],
    running: usize,
    ready: usize,
    /// Set once the nodes have been told to stop.
    ending: Option<CliResult>,
    /// Of the last leader that was announced.
    term: u64,
}

impl Watch {
    fn stop(&mut self, outcome: Result<(), Failure>) {
        if self.ending.is_none() {
            self.ending = Some(outcome);
            self.pids
                .iter()
                .flatten()
                .for_each(|pid| _ = kill_process(*pid, Signal::TERM));
        }
    }

    fn greet(&self, addresses: &[String], file: &Path, dry_run: bool) {
        print::note(format_args!(
            "Three nodes run {}{}",
            file.display(),
            if dry_run { ", as a dry run" } else { "" }
        ));
        for ((name, address), pid) in NODES.iter().zip(addresses).zip(self.pids) {
            print::note(format_args!(
                "  {name}  {address}  pid {}",
                print::or_dash(pid)
            ));
        }
        print::note(
            "In another terminal, try `onecron status`, `locks`, `runs` or `ui`, or `kill -9` a node. Ctrl-C stops them.",
        );
    }

    /// Prints what is worth showing of one line of a node's log.
    fn show(&mut self, node: &str, line: &str) -> CliResult {
        let Ok(event) = serde_json::from_str::<Value>(line) else {
            print::note(format_args!("{node}: {line}"));
            return Ok(());
        };
        let field = |name: &str| {
            event
                .get(name)
                .map(|value| value.as_str().map_or(value.to_string(), str::to_owned))
        };

        let text = |name: &str| field(name).unwrap_or_default();
        let with = |before: &str, name: &str| {
            field(name)
                .map(|value| format!("{before}{value}"))
                .unwrap_or_default()
        };

        let took = Duration::from_millis(event["took_ms"].as_u64().unwrap_or(0));
        let what = match text("message").as_str() {
            "run started" => {
                let attempt = if event["attempt"] == 1 {
                    String::new()
                } else {
                    with(", attempt ", "attempt")
                };
                format!(
                    "runs {} (token {}{}{attempt})",
                    text("job"),
                    text("token"),
                    with(", ", "part")
                )
            }
            "run ended" if text("outcome") != "succeeded" || took >= Duration::from_secs(1) => {
                let code = if event["exit_code"] == 0 {
                    String::new()
                } else {
                    with(", exit code ", "exit_code")
                };
                format!(
                    "{} {} after {}{code}{}",
                    text("job"),
                    text("outcome"),
                    span(took),
                    with(": ", "reason")
                )
            }
            "output" => format!("{} | {}", text("job"), text("line")),
            "leader changed"
                if event["term"].as_u64() > Some(self.term) && event["leader"] == node =>
            {
                self.term = event["term"].as_u64().unwrap_or(0);
                if self.ready < NODES.len() {
                    return Ok(());
                }
                "is the leader now".into()
            }
            "ready" => {
                self.ready += 1;
                if self.ready <= NODES.len() {
                    return Ok(());
                }
                format!(
                    "is back (pid {})",
                    print::or_dash(
                        NODES
                            .iter()
                            .position(|name| *name == node)
                            .and_then(|index| self.pids[index])
                    )
                )
            }
            message if matches!(text("level").as_str(), "WARN" | "ERROR") => {
                format!("{message}{}{}", with(": ", "error"), with("; ", "hint"))
            }
            _ => return Ok(()),
        };

        let now = print::time(super::wall_clock());
        print::lines([format!(
            "{}  {node}  {what}",
            now.get(11..19).unwrap_or(&now)
        )])
    }
}
