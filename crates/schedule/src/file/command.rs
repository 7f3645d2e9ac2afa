//! The command part of a job line.

use serde::{Deserialize, Serialize};

use super::line::split_word;

/// What cronie and the BSDs let a line say in front of its command.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flags {
    /// `-n`
    pub mails_only_failures: bool,
    /// `-q`, or a `-` in front of the line: a run that goes well is not logged.
    pub is_quiet: bool,
    /// `-s`, which is `overlap=skip`.
    pub is_single: bool,
}

impl Flags {
    /// Takes the flags off the front of a command, and returns the rest.
    pub(crate) fn take<'a>(&mut self, command: &'a str) -> &'a str {
        let mut command = command;
        loop {
            let (word, rest) = split_word(command);
            let letters = word.strip_prefix('-').unwrap_or_default();
            if letters.is_empty()
                || rest.is_empty()
                || !letters.chars().all(|letter| "nqs".contains(letter))
            {
                return command;
            }

            self.mails_only_failures |= letters.contains('n');
            self.is_quiet |= letters.contains('q');
            self.is_single |= letters.contains('s');
            command = rest;
        }
    }
}

/// A command after cron's `%` rule: the first bare `%` ends it, and the rest is its input.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Script {
    pub command: String,
    pub stdin: Option<String>,
}

impl Script {
    pub(crate) fn split(written: &str) -> Self {
        if !written.contains('%') {
            return Self {
                command: written.into(),
                stdin: None,
            };
        }

        let mut script = Self {
            command: String::with_capacity(written.len()),
            stdin: None,
        };
        let mut chars = written.chars();
        while let Some(c) = chars.next() {
            if c == '%' && script.stdin.is_none() {
                script.stdin = Some(String::new());
                continue;
            }

            let out = script.stdin.as_mut().unwrap_or(&mut script.command);
            match c {
                '%' => out.push('\n'),
                '\\' => match chars.next() {
                    Some('%') => out.push('%'),
                    other => out.extend(['\\'].into_iter().chain(other)),
                },
                c => out.push(c),
            }
        }

        if let Some(stdin) = script
            .stdin
            .as_mut()
            .filter(|stdin| !stdin.is_empty() && !stdin.ends_with('\n'))
        {
            stdin.push('\n');
        }
        script
    }
}

/// The word of a command that says most about what it does: a script's name, not `cd` or `python`.
pub(crate) fn main_program(command: &str) -> &str {
    const GUARDS: [&str; 8] = ["cd", "test", "[", "sleep", ".", "source", "export", "if"];
    const WRAPPERS: [&str; 14] = [
        "env", "nice", "ionice", "nohup", "sudo", "exec", "chronic", "sh", "bash", "python",
        "python3", "php", "perl", "node",
    ];
    let mut programs = command.split(['&', ';', '|']).filter_map(|step| {
        step.split_whitespace()
            .filter(|word| {
                !word.starts_with('-') && !word.contains('=') && word.parse::<u32>().is_err()
            })
            .map(|word| {
                word.trim_matches(['(', '{', '"', '\''])
                    .rsplit('/')
                    .next()
                    .unwrap_or(word)
            })
            .find(|word| !word.is_empty() && !WRAPPERS.contains(word))
    });

    let first = programs.next().unwrap_or("");
    if GUARDS.contains(&first) {
        programs
            .find(|word| !GUARDS.contains(word))
            .unwrap_or(first)
    } else {
        first
    }
}
