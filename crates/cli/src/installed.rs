//! Where a node that was installed from a package keeps its settings.

use std::path::PathBuf;

/// The systemd unit names the first two.
pub const SECRET: &str = "/etc/onecron/secret";
pub const SETTINGS: &str = "/etc/onecron/env";
/// Where commands on this machine find the cluster, with commas between the addresses.
pub const ADDRESSES: &str = "/etc/onecron/addresses";

/// The cluster's addresses and its secret file, if `onecron setup` has made this machine a node.
pub fn find() -> Option<(Vec<String>, PathBuf)> {
    let addresses = std::fs::read_to_string(ADDRESSES).ok()?;
    let addresses = addresses
        .split(',')
        .filter_map(|address| onecron_link::parse_address(address).ok());
    Some((addresses.collect(), SECRET.into()))
}
