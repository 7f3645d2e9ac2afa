//! Three PostgreSQL servers, of which one standby confirms each commit. Locks are taken as ShedLock takes
//! them, and tasks are run as db-scheduler runs them.

use std::{
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use onecron_tests::*;
use tokio::sync::{Mutex, mpsc};
use tokio_postgres::{Client, NoTls, Statement};

use crate::{programs::BATCH, timed};

const PORT: usize = 5432;
pub const ADDRESS: &str = "host=127.0.0.1 port=5432 user=bench dbname=postgres";

/// The server refuses to run as root.
const AS_NOBODY: &str = "setpriv --reuid nobody --regid nogroup --clear-groups";

/// The table and the indexes of tasks all fit in memory, and no checkpoint falls into a measurement.
const SETTINGS: &str = "shared_buffers=1GB max_wal_size=8GB checkpoint_timeout=1h max_connections=200 \
                        listen_addresses=127.0.0.1 unix_socket_directories=";

const TABLES: &str = "
    CREATE TABLE shedlock (
        name varchar(64) PRIMARY KEY, lock_until timestamp NOT NULL, locked_at timestamp NOT NULL,
        locked_by varchar(255) NOT NULL);
    INSERT INTO shedlock SELECT 'x' || n, '2000-01-01', '2000-01-01', '' FROM generate_series(0, 63) n;
    CREATE TABLE scheduled_tasks (
        task_name text NOT NULL, task_instance text NOT NULL, task_data bytea, execution_time timestamptz NOT NULL,
        picked boolean NOT NULL, picked_by text, last_success timestamptz, last_failure timestamptz,
        consecutive_failures int, last_heartbeat timestamptz, version bigint NOT NULL,
        PRIMARY KEY (task_name, task_instance));
    CREATE INDEX ON scheduled_tasks (execution_time);
    CREATE INDEX ON scheduled_tasks (last_heartbeat);";

const LOCK: &str = "
    UPDATE shedlock SET lock_until = timezone('utc', now()) + interval '10s', locked_at = timezone('utc', now()),
        locked_by = 'bench'
    WHERE name = $1 AND lock_until <= timezone('utc', now())";
const UNLOCK: &str = "UPDATE shedlock SET lock_until = timezone('utc', now()) WHERE name = $1 AND locked_by = 'bench'";

const BOOK: &str = "
    INSERT INTO scheduled_tasks (task_name, task_instance, task_data, execution_time, picked, version)
    SELECT 't', key, payload, now(), false, 1 FROM unnest($1::text[], $2::bytea[]) AS task (key, payload)
    ON CONFLICT DO NOTHING";
const CLAIM: &str = "
    UPDATE scheduled_tasks SET picked = true, picked_by = 'bench', last_heartbeat = now(), version = version + 1
    WHERE ctid = ANY (ARRAY (
        SELECT ctid FROM scheduled_tasks WHERE NOT picked AND execution_time <= now()
        ORDER BY execution_time LIMIT 256 FOR UPDATE SKIP LOCKED))
    RETURNING task_instance, task_data";
const FINISH_ONE: &str =
    "DELETE FROM scheduled_tasks WHERE task_name = 't' AND task_instance = $1 AND version = 2";
const FINISH_MANY: &str = "DELETE FROM scheduled_tasks WHERE task_name = 't' AND task_instance = ANY ($1) AND version = 2";

/// Each of three schedulers has a connection for its claims, and these for its results.
const CONNECTIONS: usize = 20;

pub struct Postgres {
    servers: Vec<Background>,
    _dir: tempfile::TempDir,
    _relay: Option<Relay>,
}

impl Postgres {
    pub fn start() -> Self {
        Self::slowed("", None)
    }

    pub fn slowed(wrapper: &str, delay: Option<Duration>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::set_permissions(dir.path(), Permissions::from_mode(0o777)).unwrap();
        let command = |words: &str| {
            let mut command = Command::new("env");
            command.args(words.split_whitespace()).current_dir(&dir);
            through(AS_NOBODY, command)
        };
        let serve = |number: usize, setting: &str| {
            let mut server = command(&format!("postgres -D {number} -p {}", PORT + number));
            for setting in SETTINGS.split_whitespace().chain([setting]) {
                server.args(["-c", setting]);
            }
            Background::of(through(wrapper, server).stderr(Stdio::null()))
        };

        Ran::of(&mut command(
            "initdb -D 0 -U bench --locale C -E UTF8 --no-sync",
        ))
        .expect(0, "");
        let mut servers = vec![serve(0, "synchronous_standby_names=ANY 1 (*)")];
        wait("PostgreSQL is up", || block_on(try_connect()).is_some());

        let primary = format!("127.0.0.1:{PORT}");
        let relay = delay.map(|delay| Relay::to(primary.clone(), delay));
        let upstream = relay.as_ref().map_or(&*primary, Relay::address);
        for number in 1..=2 {
            let copy =
                format!("pg_basebackup -d postgres://bench@{primary} -D {number} -R -c fast");
            Ran::of(&mut command(&copy)).expect(0, "");
            servers.push(serve(
                number,
                &format!("primary_conninfo=postgres://bench@{upstream}"),
            ));
        }

        let client = block_on(connect());
        wait("both standbys take part", || {
            let query = "SELECT FROM pg_stat_replication WHERE sync_state = 'quorum' AND state = 'streaming'";
            block_on(client.query(query, &[])).unwrap().len() == 2
        });
        block_on(client.batch_execute(TABLES)).unwrap();
        Self {
            servers,
            _dir: dir,
            _relay: relay,
        }
    }

    /// Returns how many tasks a second were booked. Each has a key and a payload of 32 bytes.
    pub fn book(&self, count: usize) -> f64 {
        let client = block_on(connect());
        block_on(client.batch_execute("TRUNCATE scheduled_tasks")).unwrap();
        let book = block_on(client.prepare(BOOK)).unwrap();
        let millis = timed(|| {
            for first in (0..count).step_by(BATCH) {
                let numbers = first..count.min(first + BATCH);
                let keys = Vec::from_iter(numbers.clone().map(|number| number.to_string()));
                let payloads =
                    Vec::from_iter(numbers.map(|number| format!("{number:032}").into_bytes()));
                block_on(client.execute(&book, &[&keys, &payloads])).unwrap();
            }
        });
        block_on(client.batch_execute("ANALYZE scheduled_tasks")).unwrap();
        count as f64 / millis * 1e3
    }

    /// Returns how many tasks a second three schedulers claimed and finished, until none was left or time was up.
    pub fn work(&self, finishing: Finishing, seconds: usize) -> f64 {
        let (began, done) = (Instant::now(), Arc::new(AtomicUsize::new(0)));
        let until = began + Duration::from_secs(seconds as u64);
        block_on(join_all(
            (0..3).map(|_| spawn(schedule(finishing, until, done.clone()))),
        ));
        done.load(Relaxed) as f64 / began.elapsed().as_secs_f64()
    }
}

impl Drop for Postgres {
    /// If they were killed, their other processes and their shared memory would stay.
    fn drop(&mut self) {
        for server in &mut self.servers {
            server.signal(rustix::process::Signal::QUIT);
            server.exit_code();
        }
    }
}

async fn try_connect() -> Option<Client> {
    let (client, connection) = tokio_postgres::connect(ADDRESS, NoTls).await.ok()?;
    tokio::spawn(connection);
    Some(client)
}

async fn connect() -> Client {
    try_connect().await.unwrap()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Finishing {
    /// As db-scheduler does: each task is deleted when it has run.
    OneByOne,
    /// All the tasks of a claim are deleted together. A result then waits for the slowest task of its claim.
    Together,
}

async fn schedule(finishing: Finishing, until: Instant, done: Arc<AtomicUsize>) {
    let (claimed, queue) = mpsc::channel::<String>(256);
    let queue = Arc::new(Mutex::new(queue));
    let finish_one_by_one = |_| {
        let (queue, done) = (queue.clone(), done.clone());
        tokio::spawn(async move {
            let client = connect().await;
            let finish = client.prepare(FINISH_ONE).await.unwrap();
            while let Some(key) = async { queue.lock().await.recv().await }.await {
                assert_eq!(client.execute(&finish, &[&key]).await.unwrap(), 1);
                done.fetch_add(1, Relaxed);
            }
        })
    };
    let finishers = match finishing {
        Finishing::OneByOne => Vec::from_iter((0..CONNECTIONS).map(finish_one_by_one)),
        Finishing::Together => Vec::new(),
    };

    let client = connect().await;
    let claim = client.prepare(CLAIM).await.unwrap();
    let finish = client.prepare(FINISH_MANY).await.unwrap();
    while Instant::now() < until {
        let rows = client.query(&claim, &[]).await.unwrap();
        let keys = Vec::from_iter(rows.iter().map(|row| row.get::<_, String>(0)));
        if keys.is_empty() {
            break;
        }
        if finishing == Finishing::Together {
            let deleted = client.execute(&finish, &[&keys]).await.unwrap();
            done.fetch_add(deleted as usize, Relaxed);
            continue;
        }
        for key in keys {
            claimed.send(key).await.unwrap();
        }
    }

    drop(claimed);
    join_all(finishers)
        .await
        .into_iter()
        .for_each(Result::unwrap);
}

/// A connection with its prepared statements.
pub struct Locker {
    client: Client,
    lock: Statement,
    unlock: Statement,
}

impl Locker {
    pub async fn new() -> Self {
        let client = connect().await;
        Self {
            lock: client.prepare(LOCK).await.unwrap(),
            unlock: client.prepare(UNLOCK).await.unwrap(),
            client,
        }
    }

    pub async fn lock_and_unlock(&self, name: &str) {
        for statement in [&self.lock, &self.unlock] {
            assert_eq!(self.client.execute(statement, &[&name]).await.unwrap(), 1);
        }
    }
}
