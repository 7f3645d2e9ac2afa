//! A cluster of real processes. Nodes are numbered from 1, and named `n1`, `n2` and so on.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::atomic::Ordering::SeqCst,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use onecron_client::{Client, Secret};
use onecron_link::Remote;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Mark, Ran, children_of, is_alive, is_suspended, marks, onecron, relay::Relay, seats::Seat,
    until, wait,
};

/// How a cluster differs from three plain nodes.
#[derive(Default)]
pub struct Setup {
    pub voters: Option<usize>,
    /// For every node.
    pub flags: &'static str,
    /// For the first nodes, one each.
    pub each: &'static [&'static str],
    /// Puts a relay between each pair of voters, so that they can be cut off.
    pub relayed: bool,
    /// What each relay adds.
    pub delay: std::time::Duration,
    pub alone: bool,
    /// The command through which a node is started, given its number.
    pub wrapper: Option<fn(usize) -> String>,
    /// The first three parts of the nodes' addresses. By default a loopback network of its own.
    pub network: Option<&'static str>,
}

pub struct Cluster {
    dir: TempDir,
    /// A loopback network of its own, so that no other test can take its ports.
    network: String,
    voters: usize,
    flags: BTreeMap<usize, String>,
    common_flags: &'static str,
    wrapper: Option<fn(usize) -> String>,
    relays: BTreeMap<(usize, usize), Relay>,
    nodes: BTreeMap<usize, Child>,
    _seat: Seat,
}

/// The clusters of one process never share one. Another process starts somewhere else.
fn new_network() -> String {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..1 << 16).into());
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    format!("127.{}.{}", 1 + number / 256 % 254, number % 256)
}

impl Setup {
    pub fn flags(flags: &'static str) -> Self {
        Self {
            flags,
            ..Self::default()
        }
    }

    pub fn each(each: &'static [&'static str]) -> Self {
        Self {
            each,
            ..Self::default()
        }
    }

    pub fn alone(self) -> Self {
        Self {
            alone: true,
            ..self
        }
    }

    pub fn relayed(self) -> Self {
        Self {
            relayed: true,
            ..self
        }
    }

    /// Writes the files, and starts nothing.
    pub fn prepare(self, jobs: &str) -> Cluster {
        let seat = Seat::take(self.alone);

        let mut cluster = Cluster {
            dir: TempDir::with_prefix("onecron-test-").unwrap(),
            network: self.network.map_or_else(new_network, Into::into),
            wrapper: self.wrapper,
            voters: self.voters.unwrap_or(3),
            flags: (1..)
                .zip(self.each.iter().map(|flags| flags.to_string()))
                .collect(),
            common_flags: self.flags,
            relays: BTreeMap::new(),
            nodes: BTreeMap::new(),
            _seat: seat,
        };

        fs::write(cluster.path("secret"), Secret::generate().unwrap().expose()).unwrap();
        for from in (1..=cluster.voters).filter(|_| self.relayed) {
            for to in (1..=cluster.voters).filter(|to| *to != from) {
                cluster
                    .relays
                    .insert((from, to), Relay::to(cluster.address(to), self.delay));
            }
        }
        (1..=cluster.voters).for_each(|node| cluster.write_jobs(node, jobs));
        cluster
    }

    /// Starts the nodes, and only when all take work gives them the jobs, so that all share in the first firing.
    pub fn start(self, jobs: &str) -> Cluster {
        let mut cluster = self.prepare("");
        cluster.start_all();
        (1..=cluster.voters)
            .for_each(|node| cluster.logs(node, "the cluster knows this node's cron files"));
        cluster.set_jobs(jobs);
        // An edit on one node counts only once the cluster knows that its copy is current.
        wait("no copy drifts", || {
            !cluster.cli("status").stdout.contains("drift")
        });
        cluster
    }
}

impl Cluster {
    pub fn start(jobs: &str) -> Self {
        Setup::default().start(jobs)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn write_program(&self, name: &str, text: &str) {
        self.write(name, text);
        self.set_mode(name, 0o755);
    }

    pub fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    /// Makes a directory in which every user can write.
    pub fn open_to_all(&self, name: &str) {
        fs::create_dir(self.path(name)).unwrap();
        self.set_mode("", 0o755);
        self.set_mode(name, 0o777);
    }

    pub fn address(&self, node: usize) -> String {
        format!("{}.{node}:17700", self.network)
    }

    /// Gives every node a new address, from its next start.
    pub fn move_network(&mut self) {
        self.network = new_network();
    }

    /// A cron file whose jobs work in the cluster's directory. `{mark}` is a command that leaves a
    /// [`Mark`], and a line `[a b=c]` stands for `# onecron: name=a b=c`.
    pub fn cron_text(&self, jobs: &str) -> String {
        let line = |line: &str| match line
            .trim()
            .strip_prefix('[')
            .and_then(|line| line.strip_suffix(']'))
        {
            Some(options) => format!("# onecron: name={options}\n"),
            None => format!("{}\n", line.trim()),
        };
        let dir = self.dir.path().display().to_string();
        let jobs = jobs
            .lines()
            .map(line)
            .collect::<String>()
            .replace("{mark}", marks::COMMAND)
            .replace("{dir}", &dir);
        format!("HOME={dir}\nMARKS={dir}/marks\nMAILTO=\n{jobs}")
    }

    pub fn write_jobs(&self, node: usize, jobs: &str) {
        self.write(&format!("etc{node}/jobs.cron"), &self.cron_text(jobs));
    }

    /// Edits every node's file, and waits until the cluster has the change.
    pub fn set_jobs(&self, jobs: &str) {
        (1..=self.voters).for_each(|node| self.write_jobs(node, jobs));
        let text = self.cron_text(jobs);
        wait("the jobs are applied", || {
            self.cli("export jobs.cron").stdout == text
        });
    }

    pub fn set_flags(&mut self, node: usize, flags: &str) {
        self.flags.insert(node, flags.to_owned());
    }

    pub fn set_clock(&self, node: usize, offset: i64) {
        self.write("clock.new", &offset.to_string());
        fs::rename(self.path("clock.new"), self.path(&format!("clock{node}"))).unwrap();
    }

    /// The command that starts a node. Those beyond the voters join. Later flags replace earlier ones.
    pub fn serve(&self, node: usize) -> Command {
        let via = |to| {
            self.relays
                .get(&(node, to))
                .map_or(self.address(to), |relay| relay.address().into())
        };

        let peers: Vec<_> = (1..=self.voters)
            .map(|to| format!("n{to}={}", via(to)))
            .collect();
        let mut command = onecron();
        command
            .current_dir(self.dir.path())
            .arg("serve")
            .stdin(Stdio::null());
        command.env(
            "PATH",
            format!("{}:/usr/bin:/bin", self.path("bin").display()),
        );
        command.envs([
            ("ONECRON_NAME", format!("n{node}")),
            ("ONECRON_LISTEN", self.address(node)),
            ("ONECRON_DATA", format!("data{node}")),
        ]);
        command
            .envs([("ONECRON_SECRET_FILE", "secret"), ("ONECRON_LEASE", "3s")])
            .arg(format!("--clock-offset-file=clock{node}"));
        if node > self.voters {
            command.env(
                "ONECRON_JOIN",
                (1..=self.voters)
                    .map(|to| self.address(to))
                    .collect::<Vec<_>>()
                    .join(","),
            );
        } else {
            command
                .env("ONECRON_PEERS", peers.join(","))
                .env("ONECRON_JOBS", format!("etc{node}/jobs.cron"));
        }

        command.args(self.common_flags.split_whitespace()).args(
            self.flags
                .get(&node)
                .into_iter()
                .flat_map(|flags| flags.split_whitespace()),
        );
        crate::through(
            &self
                .wrapper
                .map(|wrapper| wrapper(node))
                .unwrap_or_default(),
            command,
        )
    }

    pub fn spawn(&mut self, node: usize, mut command: Command) {
        let log = fs::File::options()
            .create(true)
            .append(true)
            .open(self.path(&format!("log{node}")))
            .unwrap();
        assert!(
            self.nodes
                .insert(
                    node,
                    command.stdout(Stdio::null()).stderr(log).spawn().unwrap()
                )
                .is_none()
        );
    }

    /// Starts nodes, and waits until they take work.
    pub fn up(&mut self, nodes: impl IntoIterator<Item = usize>) {
        let readies =
            |cluster: &Self, node| cluster.read(&format!("log{node}")).matches("ready").count();
        let before: Vec<_> = nodes
            .into_iter()
            .map(|node| (node, readies(self, node)))
            .collect();
        before
            .iter()
            .for_each(|(node, _)| self.spawn(*node, self.serve(*node)));
        wait("the nodes are ready", || {
            before
                .iter()
                .all(|(node, count)| readies(self, *node) > *count)
        });
    }

    pub fn start_all(&mut self) {
        self.up(1..=self.voters);
    }

    pub fn pid(&self, node: usize) -> u32 {
        self.nodes[&node].id()
    }

    pub fn warden(&self, node: usize) -> u32 {
        until("there is a warden", || children_of(self.pid(node)).pop())
    }

    /// As `pkill -9 onecron` does, and so quickly that none of them can stop a run.
    pub fn kill_with_warden_and_keepers(&mut self, node: usize) {
        let warden = self.warden(node);
        for pid in [self.pid(node), warden] {
            self.signal(pid, Signal::STOP);
            wait("it is suspended", || is_suspended(pid));
        }
        for pid in children_of(warden).into_iter().chain([warden]) {
            self.signal_if_alive(pid, Signal::KILL);
        }
        self.kill(node);
    }

    /// Sets how many descriptors a process may have, or with `None` lets it have all that it can.
    pub fn limit_descriptors(&self, pid: u32, count: Option<u64>) {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let limit = Rlimit {
            current: count.or(maximum),
            maximum,
        };
        let result = prlimit(Pid::from_raw(pid as i32), Resource::Nofile, limit);
        assert!(result.is_ok() || !is_alive(pid), "{result:?}");
    }

    /// Waits until `status` and the node's readiness probe both say why it takes no firings.
    #[track_caller]
    pub fn assert_unfit(&self, node: usize, in_status: &str, in_probe: &str) {
        self.says(
            "status",
            &format!("n{node} takes no firings: it {in_status}"),
        );
        let answer = self.api(node, "").get("/readyz");
        assert_eq!(
            (answer.status, answer.body),
            (503, format!("not ready: {in_probe}\n"))
        );
    }

    /// `job` prefers the node, and runs only by hand.
    #[track_caller]
    pub fn assert_takes_work_again(&self, node: usize, job: &str) {
        self.says("status", "healthy");
        self.ok(&format!("run {job} --wait"));
        assert_eq!(
            self.rows(&format!("runs {job}"))[0]["node"],
            format!("n{node}")
        );
    }

    pub fn signal_if_alive(&self, pid: u32, signal: Signal) {
        let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
    }

    pub fn signal(&self, pid: u32, signal: Signal) {
        kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
    }

    /// Waits for a node's process to end, and returns its exit code.
    pub fn ended(&mut self, node: usize) -> Option<i32> {
        let status = until("the node ends", || {
            self.nodes.get_mut(&node).unwrap().try_wait().unwrap()
        });
        self.nodes.remove(&node);
        status.code()
    }

    /// The nodes that were started, and have not ended by themselves or been ended.
    pub fn running(&mut self) -> Vec<usize> {
        self.nodes
            .retain(|_, child| child.try_wait().unwrap().is_none());
        self.nodes.keys().copied().collect()
    }

    pub fn kill(&mut self, node: usize) {
        self.signal(self.pid(node), Signal::KILL);
        self.ended(node);
    }

    pub fn stop(&mut self, nodes: impl IntoIterator<Item = usize> + Clone) {
        nodes
            .clone()
            .into_iter()
            .for_each(|node| self.signal(self.pid(node), Signal::TERM));
        nodes
            .into_iter()
            .for_each(|node| assert_eq!(self.ended(node), Some(0)));
    }

    pub fn stop_all(&mut self) {
        self.stop(self.nodes.keys().copied().collect::<Vec<_>>());
    }

    /// Stops all voters, and starts them again as if this many seconds had passed.
    pub fn outage(&mut self, seconds: i64) {
        self.stop_all();
        (1..=self.voters).for_each(|node| self.set_clock(node, seconds));
        self.start_all();
    }

    /// Cuts a node off from the other voters, or joins it again. The CLI still reaches it.
    pub fn cut(&self, node: usize, cut: bool) {
        let its_links = self
            .relays
            .iter()
            .filter(|((from, to), _)| *from == node || *to == node);
        its_links.for_each(|(_, relay)| relay.cut.store(cut, SeqCst));
    }

    /// Cuts two voters off from each other, and from nobody else.
    pub fn cut_between(&self, one: usize, other: usize) {
        for link in [(one, other), (other, one)] {
            self.relays[&link].cut.store(true, SeqCst);
        }
    }

    fn running_addresses(&self) -> Vec<String> {
        let is_cut = |node: &usize| {
            self.relays
                .iter()
                .filter(|((from, _), relay)| from == node && relay.cut.load(SeqCst))
                .count()
                > 1
        };
        self.nodes
            .keys()
            .filter(|node| !is_cut(node) && !is_suspended(self.pid(**node)))
            .map(|node| self.address(*node))
            .collect()
    }

    /// A client command, with its words split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = onecron();
        command
            .current_dir(self.dir.path())
            .args(words.split_whitespace());
        command
            .env("ONECRON_ADDR", self.running_addresses().join(","))
            .env("ONECRON_SECRET_FILE", "secret");
        command
    }

    pub fn cli(&self, words: &str) -> Ran {
        Ran::of(&mut self.command(words))
    }

    #[track_caller]
    pub fn ok(&self, words: &str) -> String {
        self.cli(words).expect(0, "").stdout
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        self.cli(&format!("{words} --json")).expect(0, "").json()
    }

    #[track_caller]
    pub fn rows(&self, words: &str) -> Vec<Value> {
        self.json(words).as_array().unwrap().clone()
    }

    /// Waits until a command prints some words, and returns all that it printed.
    #[track_caller]
    pub fn says(&self, command: &str, words: &str) -> String {
        until(&format!("`{command}` says `{words}`"), || {
            Some(self.cli(command).stdout).filter(|text| text.contains(words))
        })
    }

    /// Waits for a job's newest record with an outcome.
    #[track_caller]
    pub fn run_with(&self, job: &str, outcome: &str) -> Value {
        let find = || {
            let ran = Some(self.cli(&format!("runs {job} --limit 1000 --json")))
                .filter(|ran| ran.code == 0)?;
            ran.json()
                .as_array()?
                .iter()
                .find(|run| run["outcome"] == outcome)
                .cloned()
        };
        until(&format!("a run of {job} is {outcome}"), find)
    }

    pub fn secret(&self) -> Secret {
        Secret::read(&self.path("secret")).unwrap()
    }

    pub fn client(&self) -> Client {
        Client::new(self.running_addresses(), &self.secret()).unwrap()
    }

    pub fn remote(&self) -> Remote {
        Remote::new(self.running_addresses(), (&self.secret()).into()).unwrap()
    }

    /// A new API token, named after its scope.
    pub fn token(&self, scope: &str) -> String {
        self.ok(&format!("token create {scope} --scope {scope}"))
            .trim()
            .into()
    }

    /// Creates a team whose jobs can run here and leave marks, and returns its token with all scopes.
    pub fn team(&self, name: &str, flags: &str) -> String {
        self.set_mode("", 0o755);
        if !self.path("marks").exists() {
            self.write("marks", "");
            self.set_mode("marks", 0o666);
        }
        self.ok(&format!(
            "team create {name} --user {} {flags}",
            crate::plain_user()
        ));
        self.ok(&format!(
            "token create {name} --team {name} --scope read,lock,operate,apply"
        ))
        .trim()
        .into()
    }

    pub fn cli_as(&self, token: &str, words: &str) -> Ran {
        Ran::of(self.command(words).env("ONECRON_TOKEN", token))
    }

    /// Applies jobs as the file `jobs` of the token's team.
    pub fn apply_as(&self, token: &str, jobs: &str) -> Ran {
        self.write("upload", &self.cron_text(jobs));
        self.cli_as(token, "apply upload --as jobs")
    }

    /// A node's HTTP side. An empty token is no credential.
    pub fn api(&self, node: usize, token: &str) -> crate::Api {
        crate::Api::new(self.address(node), &self.secret(), token)
    }

    /// Another program, with the cluster in its environment and `onecron` on its path.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let (mut command, own) = (Command::new(program), self.command(""));
        command.current_dir(self.dir.path()).envs(
            own.get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        command.env(
            "PATH",
            format!(
                "{}:/usr/bin:/bin",
                crate::binary().with_file_name("").display()
            ),
        );
        command
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.program("sh");
        command.args(["-c", script]);
        command
    }

    /// Restarts the only voter with flags that let it take others.
    pub fn prepare_to_grow(&mut self) {
        self.stop([1]);
        self.set_flags(
            1,
            &format!("--peers n1={},n2={}", self.address(1), self.address(2)),
        );
        self.up([1]);
    }

    /// Stops a node, and deletes its data directory.
    pub fn wipe(&mut self, node: usize) {
        self.stop([node]);
        fs::remove_dir_all(self.path(&format!("data{node}"))).unwrap();
    }

    /// Waits until a node's log has some words.
    #[track_caller]
    pub fn logs(&self, node: usize, words: &str) {
        wait(&format!("n{node} logs `{words}`"), || {
            self.read(&format!("log{node}")).contains(words)
        });
    }

    pub fn number(name: &str) -> usize {
        name[1..].parse().unwrap()
    }

    pub fn leader(&self) -> usize {
        until("there is a leader", || {
            Some(self.cli("status --json"))
                .filter(|ran| ran.code == 0)?
                .json()["leader"]
                .as_str()
                .map(Self::number)
        })
    }

    pub fn follower(&self) -> usize {
        self.leader() % self.voters + 1
    }

    pub fn term(&self) -> Value {
        self.json("status")["term"].clone()
    }

    /// All marks, in the order of writing.
    pub fn marks(&self) -> Vec<Mark> {
        self.read("marks")
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .map(Mark::parse)
            .collect()
    }

    pub fn marks_of(&self, job: &str) -> Vec<Mark> {
        self.marks()
            .into_iter()
            .filter(|mark| mark.job == job)
            .collect()
    }

    /// Waits until a job has left at least this many marks, and returns them.
    #[track_caller]
    pub fn marked(&self, job: &str, count: usize) -> Vec<Mark> {
        until(&format!("{job} has {count} marks"), || {
            Some(self.marks_of(job)).filter(|marks| marks.len() >= count)
        })
    }

    /// Waits until an every-second job has run the firing that is this many seconds from now.
    #[track_caller]
    pub fn let_run(&self, job: &str, seconds: i64) {
        let target = crate::now() as i64 + seconds;
        wait(&format!("{job} goes on"), || {
            self.marks_of(job)
                .last()
                .is_some_and(|mark| mark.scheduled >= target)
        });
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let mut report = String::new();
        if std::thread::panicking() && !self.nodes.is_empty() {
            report = ["status", "runs --limit 12"]
                .map(|command| self.cli(command).stdout)
                .concat();
        }

        for child in self.nodes.values_mut() {
            drop(child.kill());
            drop(child.wait());
        }
        for (node, log) in (1..=16).map(|node| (node, self.read(&format!("log{node}")))) {
            let notable: Vec<_> = log
                .lines()
                .filter(|line| {
                    !line.contains(" run started") && !line.contains("outcome=succeeded")
                })
                .collect();
            report.extend(
                notable[notable.len().saturating_sub(12)..]
                    .iter()
                    .map(|line| format!("n{node}: {line}\n")),
            );
            assert!(
                std::thread::panicking() || !log.contains("panicked"),
                "n{node} panicked:\n{log}"
            );
        }

        if std::thread::panicking() {
            eprintln!("{report}");
        }
    }
}
