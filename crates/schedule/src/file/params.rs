//! A job's `params`: the variables that a run on demand may set.

use std::collections::BTreeMap;

use onecron_protocol::{Param, excerpt, limits::PARAM_BYTES};

use super::JobSpec;
use crate::{Problem, limits, nearest};

/// A shell, the loader or the node acts on these. Whoever could set one could choose what runs, or where a
/// request or a mail goes.
const RESERVED: [&str; 18] = [
    "PATH",
    "SHELL",
    "HOME",
    "USER",
    "LOGNAME",
    "ENV",
    "IFS",
    "PS4",
    "SHELLOPTS",
    "CDPATH",
    "ZDOTDIR",
    "GCONV_PATH",
    "MAILTO",
    "MAILFROM",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
];
const RESERVED_STARTS: [&str; 4] = ["ONECRON_", "LD_", "BASH", "SSL_CERT_"];

/// Reads `NAME,NAME=default`.
pub(super) fn parse(list: &str) -> Result<Vec<Param>, Problem> {
    let mut params: Vec<Param> = Vec::new();
    for text in list.split(',') {
        let (name, default) = match text.split_once('=') {
            Some((name, default)) => (name.trim(), Some(default.to_owned())),
            None => (text.trim(), None),
        };
        check_name(name)?;
        if params.iter().any(|earlier| earlier.name == name) {
            return Err(Problem::new(
                format!("`params` has `{name}` twice"),
                "keep one of the two",
            ));
        }
        if params.len() == limits::PARAMS {
            return Err(Problem::new(
                "there are too many `params`",
                format!("a job has at most {}", limits::PARAMS),
            ));
        }
        params.push(Param {
            name: name.to_owned(),
            default,
        });
    }
    Ok(params)
}

fn check_name(name: &str) -> Result<(), Problem> {
    let is_variable = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && name.len() <= limits::NAME_BYTES;
    if !is_variable {
        return Err(Problem::new(
            format!("`{}` in `params` is not a variable's name", excerpt(name)),
            "write params=CUSTOMER,MODE=full; a default cannot hold a comma",
        ));
    }

    // Only proxies are also read in lower case.
    let spelled = if name.to_uppercase().ends_with("_PROXY") {
        name.to_uppercase()
    } else {
        name.to_owned()
    };
    let is_reserved = RESERVED.contains(&spelled.as_str())
        || spelled.ends_with("_CA_BUNDLE")
        || RESERVED_STARTS
            .iter()
            .any(|start| spelled.starts_with(start));
    if is_reserved {
        return Err(Problem::new(
            format!("`{name}` cannot be a parameter, since it changes how the job is run"),
            "choose another name",
        ));
    }
    Ok(())
}

pub(super) fn shown(params: &[Param]) -> Option<String> {
    let word = |Param { name, default }: &Param| match default {
        Some(default) => format!("{name}={default}"),
        None => name.clone(),
    };
    (!params.is_empty()).then(|| Vec::from_iter(params.iter().map(word)).join(","))
}

impl JobSpec {
    /// Checks what a run on demand is given against what the job declares.
    pub fn check_params(
        &self,
        given: &BTreeMap<String, String>,
        payload: Option<&str>,
    ) -> Result<(), Problem> {
        let declared = &self.options().params;
        let names = || declared.iter().map(|param| param.name.as_str());
        for (name, value) in given {
            if !names().any(|known| known == name) {
                let hint = match nearest(name, names()) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None if declared.is_empty() => "declare it with `params=` above the job".into(),
                    None => format!("it has {}", Vec::from_iter(names()).join(", ")),
                };
                return Err(Problem::new(
                    format!("{} has no parameter `{}`", self.name, excerpt(name)),
                    hint,
                ));
            }
            if value.contains('\0') {
                return Err(Problem::new(
                    format!("the value of {name} has a NUL byte"),
                    "a variable cannot hold one",
                ));
            }
        }

        if let Some(Param { name, .. }) = declared
            .iter()
            .find(|param| param.default.is_none() && !given.contains_key(&param.name))
        {
            return Err(Problem::new(
                format!("{} needs the parameter {name}", self.name),
                format!("pass --param {name}=VALUE"),
            ));
        }
        let payload = payload.unwrap_or_default();
        if payload.contains('\0') {
            return Err(Problem::new(
                "the payload has a NUL byte",
                "a variable cannot hold one, so encode it, as in base64",
            ));
        }
        if given.values().map(String::len).sum::<usize>() + payload.len() > PARAM_BYTES {
            return Err(Problem::new(
                "the parameters and the payload are too large",
                format!("they may take {} KiB together", PARAM_BYTES >> 10),
            ));
        }
        Ok(())
    }
}
