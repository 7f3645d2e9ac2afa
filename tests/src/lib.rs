//! Real `onecron` processes on loopback, and what it takes to judge them by what their jobs wrote.
//!
//! The tests use the binary that `cargo test` builds beside them, so run them from the top of the
//! workspace. They wait for conditions; a fixed wait only ever shows that something does not happen.

mod cluster;
mod disk;
mod escapes;
mod http;
mod marks;
mod mocks;
mod relay;
mod seats;

use std::{
    path::PathBuf,
    process::{Command, Stdio},
    sync::mpsc,
    time::{Duration, Instant, SystemTime},
};

pub use cluster::{Cluster, Setup};
pub use disk::Disk;
pub use escapes::{Escapes, Trial, escapes};
pub use http::{Answer, Api};
pub use marks::{Mark, assert_each_once, shares};
pub use mocks::{HttpRequest, HttpServer, SmtpServer};
pub use relay::Relay;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// Generous, since it only decides how long a failure takes. `TEST_PATIENCE` sets other seconds.
static PATIENCE: std::sync::LazyLock<Duration> = std::sync::LazyLock::new(|| {
    Duration::from_secs(
        std::env::var("TEST_PATIENCE").map_or(60, |seconds| seconds.parse().unwrap()),
    )
});

/// A schedule that no test lives to see, for jobs that are started by hand.
pub const NEVER: &str = "0 0 0 1 1 ? 2099";

static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> =
    std::sync::LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

pub fn binary() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    // Cargo puts a test in PROFILE/build/PACKAGE/HASH/out, and the program in PROFILE.
    test.ancestors().nth(5).unwrap().join("onecron")
}

/// A user other than root as whom a node of these tests can run jobs.
pub fn plain_user() -> String {
    if rustix::process::geteuid().is_root() {
        "nobody".into()
    } else {
        sh("id -un").trim().into()
    }
}

/// A path in the checkout.
pub fn source(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR"))
        .join("..")
        .join(path)
}

/// Runs asynchronous code. The tasks that it starts go on afterwards.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(work)
}

/// Runs a shell script that must succeed, and returns what it printed.
#[track_caller]
pub fn sh(script: &str) -> String {
    Ran::of(Command::new("sh").args(["-ec", script]))
        .expect(0, "")
        .stdout
}

/// A process that is killed when the test ends.
pub struct Background(pub std::process::Child);

impl Background {
    pub fn of(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        until("the process ends", || self.0.try_wait().unwrap()).code()
    }

    /// The next line of its standard output, which must be piped.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        let mut output = std::io::BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap());
        std::io::BufRead::read_line(&mut output, &mut line).unwrap();
        line.trim_end().into()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

/// The program, with none of the caller's settings.
pub fn onecron() -> Command {
    let mut command = Command::new(binary());
    command
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("TZ", "UTC")
        .env("RUST_BACKTRACE", "1");
    command
}

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (pid, (ended, has_ended)) = (Pid::from_child(&child), mpsc::channel::<()>());
        std::thread::spawn(move || {
            if has_ended.recv_timeout(*PATIENCE * 2) == Err(mpsc::RecvTimeoutError::Timeout) {
                let _ = kill_process(pid, Signal::KILL);
            }
        });

        let output = child.wait_with_output().unwrap();
        drop(ended);
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// Asserts the exit code, and that the command said something.
    #[track_caller]
    pub fn expect(self, code: i32, words: &str) -> Self {
        assert!(
            self.code == code && (self.stdout.contains(words) || self.stderr.contains(words)),
            "wanted {code} and `{words}`: {self:#?}"
        );
        self
    }
}

/// Waits for a value.
#[track_caller]
pub fn until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < *PATIENCE, "never happened: {what}");
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(100)),
        );
    }
}

#[track_caller]
pub fn wait(what: &str, mut holds: impl FnMut() -> bool) {
    until(what, || holds().then_some(()));
}

/// Unix time in seconds.
pub fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

pub fn seconds(time: &str) -> i64 {
    chrono::DateTime::parse_from_rfc3339(time)
        .unwrap()
        .timestamp()
}

/// A schedule with one firing, at this Unix time.
pub fn once_at(seconds: i64) -> String {
    onecron_core::Time::from_secs(seconds)
        .utc()
        .format("%S %M %H %d %m ? %Y")
        .to_string()
}

pub fn rfc3339(seconds: i64) -> String {
    onecron_core::Time::from_secs(seconds).to_string()
}

/// Whether a process exists and is not a zombie.
pub fn is_alive(pid: impl std::fmt::Display) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn is_suspended(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") T "))
}

pub fn children_of(pid: u32) -> Vec<u32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let lists = threads
        .map(|thread| std::fs::read_to_string(thread.path().join("children")).unwrap_or_default());
    lists
        .collect::<String>()
        .split_whitespace()
        .map(|child| child.parse().unwrap())
        .collect()
}

/// A process's resident memory in MiB: `VmRSS` now, or `VmHWM` at its highest.
pub fn memory(pid: u32, kind: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(kind)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<u64>()
        .unwrap()
        .div_ceil(1024)
}

/// Lines of a cron file whose jobs fire on one day in some years' time.
pub fn idle_jobs(count: usize) -> String {
    let line = |n| {
        format!(
            "0 {} {} {} 6 ? 2099 /srv/bin/report --tenant {n} >> /var/log/report.log 2>&1\n",
            n % 60,
            n % 24,
            n % 28 + 1
        )
    };
    (0..count).map(line).collect()
}

/// A command that is started through another, such as `ip netns exec NAME`.
pub fn through(wrapper: &str, command: Command) -> Command {
    let mut words = wrapper.split_whitespace();
    let Some(program) = words.next() else {
        return command;
    };
    let mut wrapped = Command::new(program);
    wrapped
        .args(words)
        .arg(command.get_program())
        .args(command.get_args())
        .stdin(Stdio::null());
    wrapped.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    command
        .get_current_dir()
        .map(|dir| wrapped.current_dir(dir));
    wrapped
}

/// Runs a task on the runtime's threads. Unlike `tokio::spawn` it can be called from anywhere.
pub fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> {
    let task = RUNTIME.spawn(task);
    async { task.await.unwrap() }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct Manual;
