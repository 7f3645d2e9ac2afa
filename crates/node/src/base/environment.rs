//! The variables that a job gets from its machine, as it would under cron.

use std::collections::BTreeMap;

use onecron_schedule::parse_env_file;

/// Debian's directories, and then those that Ubuntu and cronie add.
const PATH: &str = "/usr/bin:/bin:/usr/local/bin:/usr/local/sbin:/usr/sbin:/sbin";

/// What cron has PAM read. The later one wins.
const FILES: [&str; 2] = ["/etc/environment", "/etc/default/locale"];

pub(super) fn read() -> BTreeMap<String, String> {
    let mut variables = BTreeMap::from([("PATH".into(), PATH.into())]);
    for file in FILES {
        variables.extend(assignments(&std::fs::read(file).unwrap_or_default()));
    }
    variables
}

/// PAM passes over a line that it cannot read.
fn assignments(file: &[u8]) -> impl Iterator<Item = (String, String)> {
    file.split(|byte| *byte == b'\n')
        .flat_map(parse_env_file)
        .flatten()
}
