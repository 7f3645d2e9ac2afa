//! Commands that leave their process group or session, and the ways in which each must be stopped.

use std::{fs, process::Stdio};

use rustix::process::Signal;

use crate::{Background, Cluster, NEVER, Setup, children_of, is_alive, until, wait};

/// Each with its name. `{work}` stands for a command that goes on for long.
const ESCAPES: [(&str, &str); 7] = [
    ("timeout", "cd / && timeout 30m {work}; true"),
    ("setsid", "setsid {work} & wait"),
    ("nohup", "nohup {work} >/dev/null 2>&1 & sleep 600"),
    ("job-control", "bash -mc '{work} & wait'"),
    ("flock", "flock -s / timeout 30m {work}"),
    (
        "double-fork",
        "(env -i setsid sh -c '{work} &' &); sleep 600",
    ),
    ("deaf", "trap '' TERM; setsid {work} & wait"),
];

/// This one needs root.
const SU: (&str, &str) = ("su", "su nobody -s /bin/sh -c '{work}'; true");

const WORK: &str = r#"#!/bin/sh
pids=$(dirname "$0")/pids
for pid in $(tail -n 5 "$pids/$1"); do
    if grep -aqs '^sleep.6000' /proc/$pid/cmdline; then echo "$1 $pid" >> "$pids/overlaps"; fi
done
echo $$ >> "$pids/$1"
exec sleep 6000
"#;

/// Which kind of containment is tried, and whether the test is root.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trial {
    Session,
    SessionAsRoot,
    CgroupAsRoot,
}

/// The escapes that a user or root can try.
pub fn escapes(as_root: bool) -> impl Iterator<Item = (&'static str, &'static str)> {
    ESCAPES.into_iter().chain(as_root.then_some(SU))
}

impl Cluster {
    /// Makes `work NAME` a command for these names. It notes its processes in `pids/NAME`, and those
    /// of earlier runs that it finds alive in `pids/overlaps`.
    pub fn install_work<'a>(&self, names: impl IntoIterator<Item = &'a str>) {
        if !self.path("work").exists() {
            self.write_program("work", WORK);
            self.open_to_all("pids");
        }
        for name in names {
            self.write(&format!("pids/{name}"), "");
            self.set_mode(&format!("pids/{name}"), 0o666);
        }
    }
}

/// A cluster, and all escapes to run on it.
pub struct Escapes {
    pub cluster: Cluster,
    trial: Trial,
}

impl Escapes {
    pub fn start(trial: Trial) -> Self {
        let wrapper: fn(usize) -> String = match trial {
            Trial::CgroupAsRoot => |_| String::new(),
            Trial::Session | Trial::SessionAsRoot => |_| "env ONECRON_NO_CGROUP=1".into(),
        };
        let cluster = Setup {
            wrapper: Some(wrapper),
            ..Setup::default()
        }
        .relayed()
        .start("");
        Self { cluster, trial }
    }

    /// Names such as `kill-setsid`, each with its command.
    fn commands(&self, stop: &str) -> Vec<(String, String)> {
        let command = |(escape, command): (&str, &str)| {
            let name = format!("{stop}-{escape}");
            self.cluster.install_work([name.as_str()]);

            let work = format!("{} {name}", self.cluster.path("work").display());
            (name, command.replace("{work}", &work))
        };
        escapes(self.trial != Trial::Session).map(command).collect()
    }

    /// Starts a job for each escape, and returns their names.
    fn run_jobs(&self, stop: &str, options: &str) -> Vec<String> {
        let commands = self.commands(stop);
        let line =
            |(name, command): &(String, String)| format!("[{name} {options}]\n{NEVER} {command}\n");
        self.cluster
            .set_jobs(&commands.iter().map(line).collect::<String>());

        let names: Vec<_> = commands.into_iter().map(|(name, _)| name).collect();
        for name in &names {
            self.cluster.ok(&format!("run {name}"));
        }
        names.iter().for_each(|name| drop(self.pid(name, 1)));
        names
    }

    /// Waits until the work of this name has been started so many times, and returns the last one's process.
    #[track_caller]
    fn pid(&self, name: &str, starts: usize) -> String {
        until(&format!("{name} has started {starts} times"), || {
            self.cluster
                .read(&format!("pids/{name}"))
                .lines()
                .nth(starts - 1)
                .map(str::to_owned)
        })
    }

    #[track_caller]
    fn assert_gone_when(&self, names: &[String], outcome: &str) {
        for name in names {
            self.cluster.run_with(name, outcome);
            assert!(
                !is_alive(self.pid(name, 1)),
                "{name} is {outcome}, and still going"
            );
        }
    }

    #[track_caller]
    fn assert_no_overlap_with_start(&self, names: &[String], starts: usize) {
        names.iter().for_each(|name| drop(self.pid(name, starts)));
        assert_eq!(self.cluster.read("pids/overlaps"), "");
    }

    pub fn stop_jobs_on_request(&self) {
        let names = self.run_jobs("timeout", "timeout=3s");
        self.assert_gone_when(&names, "timed-out");

        let names = self.run_jobs("kill", "");
        for name in &names {
            self.cluster.ok(&format!("kill {name}"));
        }
        self.assert_gone_when(&names, "killed");

        let names = self.run_jobs("replace", "overlap=replace");
        for name in &names {
            self.cluster.ok(&format!("run {name}"));
        }
        self.assert_no_overlap_with_start(&names, 2);

        let wanted = if self.trial == Trial::CgroupAsRoot {
            "cgroup"
        } else {
            "session"
        };

        assert!(
            self.cluster
                .rows("nodes")
                .iter()
                .all(|node| node["containment"] == wanted)
        );
    }

    /// Each loss starts the jobs again on the next node.
    pub fn stop_jobs_of_failing_nodes(&mut self) {
        let names = self.run_jobs("lost", "on-lost=retry placement=prefer:n1,n2");

        self.cluster.cut(1, true);
        self.assert_no_overlap_with_start(&names, 2);
        self.cluster.cut(1, false);
        self.cluster.says("status", "healthy");

        self.cluster.kill(2);
        self.assert_no_overlap_with_start(&names, 3);

        self.cluster.signal(self.cluster.warden(1), Signal::KILL);
        self.assert_no_overlap_with_start(&names, 4);
    }

    /// Without a cgroup, nothing is left to know a process by that has also dropped its parent and its variables.
    pub fn stop_jobs_whose_keepers_die(&mut self) {
        let is_traceable =
            |name: &String| self.trial == Trial::CgroupAsRoot || !name.ends_with("double-fork");
        let (names, untraceable): (Vec<_>, Vec<_>) = self
            .run_jobs("orphan", "placement=prefer:n1")
            .into_iter()
            .partition(is_traceable);

        for keeper in children_of(self.cluster.warden(1)) {
            self.cluster.signal_if_alive(keeper, Signal::KILL);
        }
        self.assert_gone_when(&names, "lost");
        for name in untraceable {
            self.cluster
                .signal_if_alive(self.pid(&name, 1).parse().unwrap(), Signal::KILL);
        }

        for name in &names {
            self.cluster.ok(&format!("run {name}"));
            self.pid(name, 2);
        }
        self.cluster.kill_with_warden_and_keepers(1);
        assert!(names.iter().all(|name| is_alive(self.pid(name, 2))));
        self.cluster.up([1]);
        assert!(!names.iter().any(|name| is_alive(self.pid(name, 2))));
    }

    fn lock(&self, name: &str, command: &str) -> Background {
        let mut lock = self
            .cluster
            .command(&format!("lock {name} --lease 3s --wait 1m -- sh -c"));
        if self.trial != Trial::CgroupAsRoot {
            lock.env("ONECRON_NO_CGROUP", "1");
        }
        Background::of(lock.arg(command).stdin(Stdio::null()).stderr(Stdio::null()))
    }

    /// The next holder of each lock looks for what the last one has left.
    pub fn stop_commands_under_locks(&self) {
        let signals = [
            ("term", Signal::TERM),
            ("kill", Signal::KILL),
            ("freeze", Signal::STOP),
        ];
        let stops = signals
            .map(|(stop, signal)| (stop, Some(signal)))
            .into_iter()
            .chain([("release", None)]);

        for (stop, signal) in stops {
            let mut commands = self.commands(stop);
            // A TERM is only passed on, and this command chooses to go on.
            commands.retain(|(name, _)| name != "term-deaf");
            let names: Vec<_> = commands.iter().map(|(name, _)| name.clone()).collect();
            let start_all = || {
                Vec::from_iter(
                    commands
                        .iter()
                        .map(|(name, command)| self.lock(name, command)),
                )
            };

            let holders = start_all();
            for name in &names {
                let cgroups =
                    fs::read_to_string(format!("/proc/{}/cgroup", self.pid(name, 1))).unwrap();
                assert_eq!(
                    cgroups.contains("/onecron-"),
                    self.trial == Trial::CgroupAsRoot,
                    "{cgroups}"
                );
            }

            let successors = start_all();
            for (name, holder) in names.iter().zip(&holders) {
                match signal {
                    Some(signal) => holder.signal(signal),
                    None => drop(self.cluster.ok(&format!("locks release {name}"))),
                }
            }
            self.assert_no_overlap_with_start(&names, 2);

            drop(successors);
            wait("the successors are gone", || {
                !names.iter().any(|name| is_alive(self.pid(name, 2)))
            });
        }
    }
}
