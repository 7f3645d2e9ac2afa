//! The machine that a node runs on: its users, programs and load.

use std::{
    collections::BTreeMap,
    ffi::CString,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use nix::unistd::{Uid, User, getgrouplist};
use onecron_schedule as schedule;
use parking_lot::Mutex;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::base::blocking;

/// Lookups may go to a directory server, so their results are kept this long.
const FRESH: Duration = Duration::from_secs(5);

/// Whom a job runs as.
#[derive(Debug)]
pub struct Account {
    pub name: String,
    pub home: PathBuf,
    /// The ids to change to, unless they are the node's own.
    pub switch: Option<Ids>,
}

struct Cache<T>(Mutex<BTreeMap<String, (Instant, T)>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Cache<T> {
    fn get(&self, key: &str, look_up: impl FnOnce() -> T) -> T {
        if let Some((_, value)) = self
            .0
            .lock()
            .get(key)
            .filter(|(at, _)| at.elapsed() < FRESH)
        {
            return value.clone();
        }
        let value = blocking(look_up);
        let mut cache = self.0.lock();
        if cache.len() >= 4_096 {
            cache.clear();
        }
        cache.insert(key.to_owned(), (Instant::now(), value.clone()));
        value
    }
}

#[derive(Default)]
pub struct LocalHost {
    accounts: Cache<Option<Arc<Account>>>,
    programs: Cache<bool>,
    environment: Cache<Arc<BTreeMap<String, String>>>,
    /// Whom jobs that name no user run as, if not as the node.
    default_user: Option<String>,
}

impl LocalHost {
    pub(crate) fn with_default_user(default_user: Option<String>) -> Self {
        Self {
            default_user,
            ..Self::default()
        }
    }

    /// Without a name, the default user's or else the node's own. The error completes "the node …".
    pub(crate) fn account(&self, name: Option<&str>) -> Result<Arc<Account>, String> {
        let name = name.or(self.default_user.as_deref());
        let wanted = name.unwrap_or_default();
        let account = self.accounts.get(wanted, || {
            name.map_or_else(|| Some(own_account()), named_account)
                .map(Arc::new)
        });
        match account {
            None => Err(format!("has no user `{wanted}`")),
            Some(account) if account.switch.is_some() && !Uid::effective().is_root() => Err(
                format!("does not run as root, so it cannot become `{wanted}`"),
            ),
            Some(account) => Ok(account),
        }
    }

    /// Whom a job runs as. A team's job never gets the node's default user, nor root under any name.
    pub(crate) fn account_for(&self, spec: &schedule::JobSpec) -> Result<Arc<Account>, String> {
        let account = self.account(spec.run_as())?;
        let uid = account
            .switch
            .as_ref()
            .map_or(Uid::effective().as_raw(), |ids| ids.user);
        if spec.file().team_name().is_some() && (uid == 0 || spec.run_as().is_none()) {
            return Err(format!("does not run a team's job as `{}`", account.name));
        }
        Ok(account)
    }

    pub(crate) fn environment(&self) -> Arc<BTreeMap<String, String>> {
        self.environment
            .get("", || super::environment::read().into())
    }

    /// What the machine lacks for a job.
    pub(crate) fn lacks(&self, spec: &schedule::JobSpec) -> Option<String> {
        if !spec.runs_commands() {
            return None;
        }
        let no_shell = || {
            (!schedule::Host::has_program(self, shell(spec)))
                .then(|| format!("has no shell `{}`", shell(spec)))
        };
        self.account_for(spec).err().or_else(no_shell)
    }
}

impl schedule::Host for LocalHost {
    fn has_user(&self, name: &str) -> bool {
        self.accounts
            .get(name, || named_account(name).map(Arc::new))
            .is_some()
    }

    fn has_program(&self, name: &str) -> bool {
        self.programs.get(name, || which::which(name).is_ok())
    }
}

pub fn shell(spec: &schedule::JobSpec) -> &str {
    spec.var("SHELL")
        .filter(|shell| !shell.is_empty())
        .unwrap_or("/bin/sh")
}

fn own_account() -> Account {
    let uid = Uid::effective();
    match User::from_uid(uid).ok().flatten() {
        Some(user) => Account {
            name: user.name,
            home: user.dir,
            switch: None,
        },
        // Containers are often run under an id that has no name.
        None => Account {
            name: uid.to_string(),
            home: "/".into(),
            switch: None,
        },
    }
}

fn named_account(name: &str) -> Option<Account> {
    let user = User::from_name(name).ok()??;
    let groups = getgrouplist(&CString::new(name).ok()?, user.gid).ok()?;
    let further_groups = groups.into_iter().map(|group| group.as_raw()).collect();
    let ids = Ids {
        user: user.uid.as_raw(),
        group: user.gid.as_raw(),
        further_groups,
    };
    Some(Account {
        name: user.name,
        home: user.dir,
        switch: (user.uid != Uid::effective()).then_some(ids),
    })
}

pub fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
        std::thread::available_parallelism().map_or(1, |cores| cores.get())
    });
    *CORES
}

/// The one-minute load average per core, in hundredths.
pub fn load() -> u16 {
    // The kernel gives it in units of 1/65536.
    let load = u128::from(rustix::system::sysinfo().loads[0]) * 100 / 65_536;
    (load / cores() as u128).try_into().unwrap_or(u16::MAX)
}

pub fn boot_id() -> String {
    procfs::sys::kernel::random::boot_id()
        .unwrap_or_default()
        .trim()
        .to_owned()
}

pub fn hostname() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// Whether a call failed because the process, or the machine, has no free descriptor.
pub fn lacks_descriptors(error: &std::io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE)
    )
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ids {
    pub user: u32,
    pub group: u32,
    pub further_groups: Vec<u32>,
}
