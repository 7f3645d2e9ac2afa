//! `onecron setup`

use std::{path::Path, process::Command};

use onecron_core::Problem;
use onecron_link::Secret;
use onecron_node::Seeds;
use onecron_schedule::Zone;

use super::serve::Membership;
use crate::{
    connect::{Target, explained},
    failure::{CliResult, Failure},
    installed::{ADDRESSES, SECRET, SETTINGS},
    print, whole_file,
};

#[derive(clap::Args)]
#[command(after_help = "\
Run it as root, after you have installed the package. It keeps the settings in /etc/onecron/env, where
you can add those of any other flag of `onecron serve`. With no flags it makes a cluster of one node.

Example, with the same secret and --peers on each of three machines:
  sudo onecron setup --secret-file secret --name n1 \\
       --peers n1=10.0.0.1:7700,n2=10.0.0.2:7700,n3=10.0.0.3:7700")]
pub struct Args {
    #[command(flatten)]
    membership: Membership,
    /// The time zone of schedules that name none, for a cluster that forms now [default: the machine's]
    #[arg(long, value_name = "ZONE", value_parser = explained(Zone::named))]
    timezone: Option<Zone>,
}

pub fn run(
    Args {
        mut membership,
        timezone,
    }: Args,
    target: &Target,
) -> CliResult {
    if !rustix::process::geteuid().is_root() {
        return Err(Problem::new(
            "only root can make this machine a node",
            "run the same command with sudo",
        )
        .into());
    }
    let earlier = std::fs::read_to_string(SETTINGS).map_err(|error| {
        let hint = "install the package first, or start a node by hand with `onecron serve`";
        Problem::new(format!("cannot read it: {error}"), hint).in_file(SETTINGS)
    })?;

    // The node's data belongs to its name, so a second setup keeps that.
    if membership.name.is_none() {
        membership.name = setting(&earlier, "ONECRON_NAME")
            .map(str::parse)
            .transpose()?;
    }
    membership.worker |= setting(&earlier, "ONECRON_WORKER") == Some("true");
    let name = membership.name()?;
    let seeds = membership.seeds(&name)?;

    let own_address = setting(&earlier, "ONECRON_LISTEN").unwrap_or("localhost:7700");
    let peers = Vec::from_iter(
        seeds
            .peers()
            .iter()
            .map(|(name, address)| format!("{name}={address}")),
    )
    .join(",");
    let (join, addresses) = match &seeds {
        Seeds::Alone => (String::new(), own_address.to_owned()),
        Seeds::Peers(peers) => (
            String::new(),
            Vec::from_iter(peers.values().cloned()).join(","),
        ),
        Seeds::Join(addresses) => (
            addresses.join(","),
            format!("{own_address},{}", addresses.join(",")),
        ),
    };
    // With a new disk, a node that has lost its peers would found a second cluster.
    let had_others = setting(&earlier, "ONECRON_PEERS")
        .or(setting(&earlier, "ONECRON_JOIN"))
        .is_some();
    if had_others && matches!(seeds, Seeds::Alone) {
        return Err(Failure::usage(
            "this machine is set up as a node of a cluster with others",
            format!("pass --peers or --join again, or edit {SETTINGS}"),
        ));
    }

    let mut settings = vec![
        ("ONECRON_NAME", name.to_string()),
        ("ONECRON_PEERS", peers),
        ("ONECRON_JOIN", join),
        (
            "ONECRON_WORKER",
            if membership.worker {
                "true".into()
            } else {
                String::new()
            },
        ),
    ];
    settings.extend(timezone.map(|zone| ("ONECRON_TIMEZONE", zone.name().to_owned())));

    keep_secret(target, &seeds)?;
    write(SETTINGS, &with_settings(&earlier, &settings), 0o600)?;
    write(ADDRESSES, &format!("{addresses}\n"), 0o644)?;
    start()?;
    print::note(
        "Put cron files into /etc/onecron/jobs.d. `sudo onecron status` shows how the cluster stands.",
    );
    Ok(())
}

fn write(path: &str, text: &str, mode: u32) -> Result<(), Problem> {
    whole_file::write(Path::new(path), text.as_bytes(), mode)
}

/// A secret that is there is never replaced, since it may be the cluster's only copy.
fn keep_secret(target: &Target, seeds: &Seeds) -> CliResult {
    let present = Path::new(SECRET)
        .exists()
        .then(|| Secret::read(Path::new(SECRET)))
        .transpose()?;
    let given = target
        .secret_file
        .as_deref()
        .map(Secret::read)
        .transpose()?;

    let secret = match (present, given) {
        (Some(present), Some(given)) if !present.lines().eq(given.lines()) => {
            let hint = "leave out --secret-file to keep it; to join another cluster, first move it and /var/lib/onecron away";
            return Err(
                Problem::new("this machine already has another secret", hint)
                    .in_file(SECRET)
                    .into(),
            );
        }
        (Some(_), _) => return Ok(()),
        (None, Some(given)) => given,
        (None, None) if matches!(seeds, Seeds::Alone) => Secret::generate()?,
        (None, None) => {
            return Err(Failure::usage(
                "all nodes of a cluster need the same secret",
                "make one with `onecron secret > secret`, copy it to each machine, and pass --secret-file secret",
            ));
        }
    };
    let text = String::from_iter(secret.lines().map(|line| format!("{line}\n")));
    Ok(write(SECRET, &text, 0o600)?)
}

fn sets(line: &str, variable: &str) -> bool {
    line.split_once('=')
        .is_some_and(|(name, _)| name.trim() == variable)
}

/// The value that the settings give a variable. As for systemd, the last line counts.
fn setting<'a>(settings: &'a str, variable: &str) -> Option<&'a str> {
    let (_, value) = settings
        .lines()
        .rfind(|line| sets(line, variable))?
        .split_once('=')?;
    Some(value.trim().trim_matches(['"', '\''])).filter(|value| !value.is_empty())
}

/// An empty value removes a setting. All other lines stay.
fn with_settings(earlier: &str, settings: &[(&str, String)]) -> String {
    let kept = earlier
        .lines()
        .filter(|line| !settings.iter().any(|(variable, _)| sets(line, variable)));
    let added = settings.iter().filter(|(_, value)| !value.is_empty());
    let added = added.map(|(variable, value)| format!("{variable}={value}\n"));
    kept.map(|line| format!("{line}\n")).chain(added).collect()
}

fn start() -> CliResult {
    if !Path::new("/run/systemd/system").exists() {
        print::note(
            "The settings are written. systemd is not running here, so the node has not been started.",
        );
        return Ok(());
    }
    for verb in ["enable", "restart"] {
        if !Command::new("systemctl")
            .args([verb, "--quiet", "onecron"])
            .status()?
            .success()
        {
            let message = format!("`systemctl {verb} onecron` failed");
            return Err(Problem::new(message, "`journalctl -u onecron` says why").into());
        }
    }
    print::note("The node has started, and will start at each boot.");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_setting_is_read_as_systemd_reads_it() {
        let earlier =
            "#ONECRON_JOIN=a\nONECRON_NAME=old\nONECRON_NAME = \"n1\"\r\nONECRON_PEERS=\n";
        let found = ["ONECRON_NAME", "ONECRON_JOIN", "ONECRON_PEERS"]
            .map(|variable| setting(earlier, variable));
        assert_eq!(found, [Some("n1"), None, None]);
    }

    #[test]
    fn a_second_setup_replaces_its_own_settings_and_keeps_the_rest() {
        let earlier =
            "#ONECRON_JOIN=a\r\nONECRON_PEERS = n1=a:1\r\nONECRON_GRACE=5m\r\nONECRON_JOIN=old:1";
        let settings = [
            ("ONECRON_PEERS", String::new()),
            ("ONECRON_JOIN", "new:1".into()),
        ];
        assert_eq!(
            with_settings(earlier, &settings),
            "#ONECRON_JOIN=a\nONECRON_GRACE=5m\nONECRON_JOIN=new:1\n"
        );
    }
}
