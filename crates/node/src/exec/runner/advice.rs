//! What a job's runs will need from a machine, checked beforehand on this one.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use onecron_core::Problem;
use onecron_schedule::{CronFile, Host, JobSpec, JobType, limits, parse_env_file, parse_targets};
use reqwest::Proxy;

use super::mail::Mailing;
use crate::{
    base::host::{self, LocalHost},
    exec::web::{CA_VARIABLES, Trust},
};

const ELSEWHERE: &str = "that does not matter if the job's nodes have it";

/// Warnings about a file's jobs. The files that they name are read with the caller's own rights.
pub fn advise(file: &Arc<CronFile>, machine: &LocalHost) -> Vec<Problem> {
    let (mut advice, mut seen) = (Vec::new(), BTreeSet::new());
    for job in file.jobs() {
        advice.extend(onecron_schedule::advise(&job, machine));
        if job.options().kind == JobType::Http && job.command.contains("${") {
            advice.push(
                Problem::new(
                    "a `${…}` in a URL is sent as it stands",
                    "put the value in a header or the body",
                )
                .at(job.line),
            );
        }

        // What many jobs share is said once, at the first of them.
        if seen.insert(job.surroundings()) {
            let shared = on_surroundings(&job, machine).into_iter();
            advice.extend(shared.map(|problem| {
                Problem {
                    line: None,
                    ..problem
                }
                .at(job.line)
            }));
        }
    }
    advice
}

fn on_surroundings(job: &JobSpec, machine: &LocalHost) -> Vec<Problem> {
    let mut advice = Mailing::of(job, "user").problems;
    let mut variables = BTreeMap::from_iter(
        job.env()
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value.to_owned())),
    );

    let mut knows_all_variables = true;
    if let Some(path) = &job.options().env_file {
        match read(path).and_then(|content| parse_env_file(&content)) {
            Ok(found) => variables.extend(found),
            Err(problem) => {
                knows_all_variables = false;
                advice.push(problem.in_file(format!("env-file {path}")));
            }
        }
    }

    match job.options().kind {
        JobType::Shell => advice.extend(on_shell(job, machine)),
        JobType::Http => advice.extend(on_route(&variables)),
    }
    for name in job
        .options()
        .url_variables()
        .filter(|_| knows_all_variables)
    {
        let is_url = variables
            .get(name)
            .is_some_and(|url| parse_targets(url).is_ok_and(|urls| urls.len() == 1));
        if !is_url {
            advice.push(Problem::new(
                format!("`${{{name}}}` is not one URL in the env-file"),
                "set it there, and not in the cron file",
            ));
        }
    }
    if knows_all_variables && job.options().kind == JobType::Http {
        advice.extend(on_placeholders(job, &variables));
    }

    advice
}

fn read(path: &str) -> Result<Vec<u8>, Problem> {
    let unreadable = |error: &dyn std::fmt::Display| {
        Problem::new(format!("it cannot be read here: {error}"), ELSEWHERE)
    };
    let metadata = std::fs::metadata(path).map_err(|error| unreadable(&error))?;
    if !metadata.is_file() || metadata.len() > limits::ENV_BYTES as u64 {
        return Err(unreadable(&format!(
            "it is no file of up to {} KiB",
            limits::ENV_BYTES >> 10
        )));
    }
    std::fs::read(path).map_err(|error| unreadable(&error))
}

fn on_shell(job: &JobSpec, machine: &LocalHost) -> Vec<Problem> {
    let mut advice = Vec::new();
    if !machine.has_program(host::shell(job)) {
        advice.push(Problem::new(
            format!("this machine has no shell `{}`", host::shell(job)),
            ELSEWHERE,
        ));
    }
    if let Some(home) = job.var("HOME").filter(|home| !Path::new(home).is_dir()) {
        advice.push(Problem::new(
            format!("HOME={home} is no directory here, so the job would run in /"),
            ELSEWHERE,
        ));
    }
    if job.var("PATH").is_some_and(|path| path.contains('$')) {
        advice.push(Problem::new(
            "a `$` in PATH stays as it is, as under cron",
            "write each directory out",
        ));
    }
    advice
}

fn on_route(variables: &BTreeMap<String, String>) -> Vec<Problem> {
    let mut advice = Vec::new();
    for (name, value) in variables.iter().filter(|(_, value)| !value.is_empty()) {
        let is_proxy = ["http_proxy", "https_proxy", "all_proxy"].contains(&&*name.to_lowercase());
        if is_proxy && (value.starts_with("socks") || Proxy::all(value).is_err()) {
            advice.push(Problem::new(
                format!("{name} is no HTTP proxy's URL"),
                "write it like http://proxy.example:3128",
            ));
        }
        if CA_VARIABLES.contains(&&**name) {
            advice.extend(
                read(value)
                    .and_then(|pem| Trust::of_pem(&pem))
                    .err()
                    .map(|problem| problem.in_file(format!("{name} {value}"))),
            );
        }
    }
    advice
}

fn on_placeholders(job: &JobSpec, variables: &BTreeMap<String, String>) -> Vec<Problem> {
    let options = job.options();
    let templates = options
        .headers
        .iter()
        .map(|(_, value)| value)
        .chain(&options.body);
    let names = templates
        .flat_map(|template| template.split("${").skip(1))
        .filter_map(|piece| Some(piece.split_once('}')?.0));

    let unset = names.filter(|name| {
        !variables.contains_key(*name)
            && !name.starts_with("ONECRON_")
            && options.params.iter().all(|param| param.name != *name)
    });
    let warn = |name| {
        Problem::new(
            format!("`${{{name}}}` is not set, and would be sent as it stands"),
            "set it above the job, or in its env-file",
        )
    };
    unset.map(warn).collect()
}
