//! Things in a valid job that probably do not do what their author meant on a cluster.

use super::{Host, JobSpec, JobType, user_column};
use crate::{Problem, Zone, expr::foreign};

/// Warnings about one job.
pub fn advise(job: &JobSpec, host: &dyn Host) -> Vec<Problem> {
    let mut advice = Vec::from_iter(
        foreign::advise(&job.schedule)
            .into_iter()
            .map(|problem| problem.at(job.line)),
    );
    let mut warn =
        |message: String, hint: &str| advice.push(Problem::new(message, hint).at(job.line));
    if let Some(user) = job.user.as_deref().filter(|user| !host.has_user(user)) {
        warn(
            format!("this machine has no user `{user}`"),
            "only a node that has it can run the job; if it is a program, the file has no user column: drop --system",
        );
    }

    if job.zone.is_none()
        && let Some(zone) = job.var("TZ")
    {
        warn(
            format!("TZ={zone} changes the job's environment, not its schedule"),
            "set CRON_TZ for the schedule",
        );
    }

    if let Some(zone) = job
        .options()
        .zone
        .as_deref()
        .filter(|zone| Zone::named(zone).is_ok())
    {
        warn(
            format!("zone={zone} chooses nodes by their --zone, and not the schedule's time zone"),
            "for that, write timezone=",
        );
    }

    if job.options().kind == JobType::Http {
        return advice;
    }
    let script = job.script();
    if let Some(opener) = script
        .stdin
        .as_ref()
        .and_then(|_| left_open(&script.command))
    {
        warn(
            format!("a bare % ends the command inside {opener}; the rest becomes its input"),
            "write \\% for a percent sign",
        );
    }

    if let Some(word) = user_column::unknown_first_word(job, host) {
        warn(
            format!(
                "`{word}` is no program on this machine; if it is a user, the file has a user column"
            ),
            "pass --system or write `# onecron file: system` in the file; for a program, give its path",
        );
    }

    if script.command.contains(r"\\") {
        warn(
            r"the shell gets `\\` as two backslashes, as under cronie; Debian's cron passes one"
                .into(),
            r"write the character in quotes, as in ';' for `\\;`, or move the command into a script",
        );
    }

    if script.command.contains('\u{a0}') {
        warn(
            "the command has a no-break space, at which a shell does not split words".into(),
            "if it was pasted from a page or a document, type the spaces again",
        );
    }

    let pinned = job.runs_everywhere() || !job.options().tags.is_empty();
    let words = || {
        script
            .command
            .split(|c: char| c.is_whitespace() || ";&|()<>\"'`".contains(c))
    };

    let uses = |programs: &[&'static str]| {
        words().find_map(|word| {
            programs
                .iter()
                .copied()
                .find(|program| word.rsplit('/').next() == Some(program))
        })
    };

    if pinned {
        return advice;
    }
    if let Some(program) = uses(&["flock", "lockfile", "lockrun", "setlock", "run-one"]) {
        warn(
            format!("`{program}` only excludes runs on the same host"),
            "overlap=skip, the default, does that across the cluster; group=NAME:1 does it for several jobs",
        );
    } else if words().any(|word| word.ends_with(".pid"))
        || uses(&["pgrep", "pidof", "pkill"]).is_some()
    {
        warn(
            "a pid file or process list only describes one host".into(),
            "against overlap, overlap=skip is the default; to tend a host's own daemon, use on=every-node or tags=",
        );
    } else if let Some(program) = uses(&[
        "logrotate",
        "run-parts",
        "tmpwatch",
        "tmpreaper",
        "fstrim",
        "updatedb",
    ]) {
        warn(
            format!("`{program}` tends one host, but each firing goes to one node"),
            "on=every-node runs it on all",
        );
    }
    advice
}

/// The innermost quote or substitution that a shell command opens and does not close.
fn left_open(command: &str) -> Option<&'static str> {
    let mut open = Vec::new();
    let mut chars = command.chars().peekable();
    while let Some(c) = chars.next() {
        match (open.last(), c) {
            (Some('\''), '\'')
            | (Some('"'), '"')
            | (Some('`'), '`')
            | (Some('('), ')')
            | (Some('{'), '}') => drop(open.pop()),
            (Some('\''), _) => {}
            (_, '\\') => drop(chars.next()),
            (_, '$') => open.extend(chars.next_if(|next| matches!(next, '(' | '{'))),
            (_, '`') => open.push(c),
            (Some('"'), _) => {}
            (_, '\'' | '"' | '(') => open.push(c),
            _ => {}
        }
    }

    open.last().map(|opener| match opener {
        '(' => "$( )",
        '{' => "${ }",
        '`' => "backticks",
        _ => "quotes",
    })
}
