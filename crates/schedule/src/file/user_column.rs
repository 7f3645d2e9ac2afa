//! The user column of a system crontab, and noticing a file that is read with the wrong kind.

use onecron_protocol::excerpt;

use super::{FileKind, Flags, JobSpec, line::split_word};
use crate::Problem;

/// What the machine that reads a file knows about a word.
pub trait Host {
    fn has_user(&self, name: &str) -> bool;
    fn has_program(&self, name: &str) -> bool;
}

/// A machine with no users and no programs.
pub struct NoHost;

impl Host for NoHost {
    fn has_user(&self, _: &str) -> bool {
        false
    }

    fn has_program(&self, _: &str) -> bool {
        false
    }
}

/// Common accounts that are not also the name of a program.
const USERS: [&str; 22] = [
    "root", "nobody", "www-data", "www", "wwwrun", "ubuntu", "debian", "centos", "ec2-user",
    "vagrant", "pi", "deploy", "postgres", "oracle", "tomcat", "apache", "jenkins", "nagios",
    "zabbix", "munin", "daemon", "mongodb",
];

/// Common first words of a command that are not also the name of an account.
const PROGRAMS: [&str; 28] = [
    "cd", "echo", "test", "env", "sh", "bash", "python", "python3", "php", "perl", "ruby", "curl",
    "wget", "sudo", "nice", "flock", "find", "rm", "cp", "mv", "tar", "date", "sleep", "touch",
    "rsync", "source", "export", "if",
];

/// Splits what follows a schedule into the user, if the file has that column, and the command.
///
/// `declared` says that the file itself states its kind, which settles any doubt.
pub(crate) fn split<'a>(
    rest: &'a str,
    kind: FileKind,
    declared: bool,
    host: &dyn Host,
) -> Result<(Option<&'a str>, &'a str), Problem> {
    let (word, after) = split_word(rest);
    if rest.is_empty() {
        return Err(Problem::new(
            "the job has no command",
            "write the command after the schedule's five fields",
        ));
    }

    // After a program, `-n` is that program's own flag.
    let is_known_user =
        || USERS.contains(&word) || (!PROGRAMS.contains(&word) && host.has_user(word));
    let command = if after.starts_with('-') && (declared || is_known_user()) {
        Flags::default().take(after)
    } else {
        after
    };

    if kind == FileKind::System {
        let is_command = !is_user_name(word)
            || after.is_empty()
            || command.starts_with(['-', '|', '&', ';'])
            || (!declared && PROGRAMS.contains(&word) && !host.has_user(word));
        if is_command {
            return Err(Problem::new(
                format!(
                    "the line has no user column: `{}` is not a user followed by a command",
                    excerpt(word)
                ),
                "put the user before the command; if this is a user crontab, drop --system or write \
                 `# onecron file: user` in it",
            ));
        }
        return Ok((Some(word), after));
    }

    let may_be_user = !declared
        && is_user_name(word)
        && !after.is_empty()
        && !command.starts_with(['-', '>', '|']);
    if may_be_user && is_known_user() && !host.has_program(word) {
        return Err(Problem::new(
            format!("`{word}` is a user, so this looks like a system crontab with a user column"),
            "pass --system or write `# onecron file: system` in the file; if it is a program, write \
             `# onecron file: user`",
        ));
    }
    Ok((None, rest))
}

/// The first word of a command that reads like a user and a command, if the machine has no such program.
pub fn unknown_first_word<'a>(job: &'a JobSpec, host: &dyn Host) -> Option<&'a str> {
    const BUILT_IN: [&str; 12] = [
        "exec", "command", "eval", "time", "for", "while", "until", "case", "set", "umask",
        "ulimit", "trap",
    ];
    let (word, after) = split_word(&job.command);
    let next = split_word(after).0;

    let may_be_user = job.file().kind == FileKind::User
        && is_user_name(word)
        && !PROGRAMS.contains(&word)
        && !BUILT_IN.contains(&word);
    let is_before_command = || {
        next.starts_with(['/', '[', '('])
            || next.starts_with("./")
            || PROGRAMS.contains(&next)
            || (is_user_name(next) && host.has_program(next))
    };
    (may_be_user && is_before_command() && !host.has_program(word)).then_some(word)
}

pub fn is_user_name(word: &str) -> bool {
    word.len() <= 256
        && word.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && word
            .trim_end_matches('$')
            .chars()
            .all(|c| c.is_alphanumeric() || "._-@".contains(c))
}
