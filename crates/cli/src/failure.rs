//! How a command fails: what it says, and with which exit code.

use std::{io, process::ExitCode};

use onecron_core::Problem;
use onecron_protocol::Error;

use crate::print;

pub type CliResult<T = ()> = Result<T, Failure>;

pub struct Failure {
    code: u8,
    problems: Vec<Problem>,
}

impl Failure {
    pub fn usage(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            code: 2,
            problems: vec![Problem::new(message, hint)],
        }
    }

    /// For a command that has already said all there is to say.
    pub fn code(code: u8) -> Self {
        Self {
            code,
            problems: Vec::new(),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // From sysexits.h: EX_UNAVAILABLE and EX_TEMPFAIL.
        let code = match error {
            Error::Unavailable(_) => 69,
            Error::Held(_) => 75,
            _ => 1,
        };
        Self {
            code,
            problems: error.problems().to_vec(),
        }
    }
}

impl From<Vec<Problem>> for Failure {
    fn from(problems: Vec<Problem>) -> Self {
        Self { code: 1, problems }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        vec![problem].into()
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // The reader has seen enough, as `head` does.
            io::ErrorKind::BrokenPipe => Self::code(0),
            _ => Problem::new(error.to_string(), "").into(),
        }
    }
}

pub fn exit_code(outcome: CliResult) -> ExitCode {
    let Err(Failure { code, problems }) = outcome else {
        return ExitCode::SUCCESS;
    };
    for problem in &problems {
        print::problem("error", &problem.message, &problem.hint);
    }
    code.into()
}
