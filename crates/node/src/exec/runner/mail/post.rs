//! One attempt at handing a mail to `sendmail` or to an SMTP server.

use std::{path::PathBuf, time::Duration};

use lettre::{AsyncTransport, address::Envelope};
use onecron_link::Uptime;
use tokio::time::timeout;

use super::{addresses::Party, letter::Letter};
use crate::{
    base::smtp::Smtp,
    exec::{
        Executor,
        keeper::{Launch, Place, Program, Status, Task},
    },
};

const SENDMAIL_TIME: Duration = Duration::from_secs(30);

/// RFC 5321 gives a server this long to take a mail. To give up sooner and try again would double it.
const SMTP_TIME: Duration = Duration::from_mins(10);

/// The exit codes of sysexits.h for wrong usage, bad data, an unknown user and an unknown host.
const FINAL_CODES: [i32; 4] = [64, 65, 67, 68];

#[derive(Clone)]
pub enum Unsent {
    /// The mailer did not answer, which is the same for every mail.
    Away(String),
    NotNow(String),
    Never(String),
}

pub async fn post(exec: &Executor, letter: &Letter, recipients: &[Party]) -> Result<(), Unsent> {
    match &exec.config.smtp {
        Some(smtp) => by_smtp(smtp, letter, recipients).await,
        None => by_sendmail(exec, letter, recipients).await,
    }
}

async fn by_smtp(
    Smtp { transport, domain }: &Smtp,
    letter: &Letter,
    recipients: &[Party],
) -> Result<(), Unsent> {
    let address = |party: &Party| Some(party.mailbox(Some(domain))?.email);
    let envelope = Envelope::new(
        address(&letter.sender()),
        recipients.iter().filter_map(address).collect(),
    );
    let envelope = envelope.map_err(|error| Unsent::Never(error.to_string()))?;

    match timeout(
        SMTP_TIME,
        transport.send_raw(&envelope, &letter.for_smtp(domain)),
    )
    .await
    {
        Ok(Ok(_)) => Ok(()),
        // The server's words may quote the recipient, which `status` must not show.
        Ok(Err(error)) if let Some(code) = error.status() => {
            tracing::warn!(job = %letter.job, "the mail server says: {error}");
            let answer = format!("the server answered {code}");
            Err(if error.is_permanent() {
                Unsent::Never(answer)
            } else {
                Unsent::NotNow(answer)
            })
        }
        Ok(Err(error)) if error.is_client() => Err(Unsent::NotNow(error.to_string())),
        Ok(Err(error)) => Err(Unsent::Away(error.to_string())),
        Err(_) => Err(Unsent::Away("the server did not answer in time".into())),
    }
}

/// Daemons often run without the `sbin` directories in their path.
pub fn sendmail() -> Option<PathBuf> {
    which::which("sendmail")
        .or_else(|_| which::which("/usr/sbin/sendmail"))
        .ok()
}

/// As under cron, the mailer has the rights of the job's user. It sees nothing of the node's own.
async fn by_sendmail(exec: &Executor, letter: &Letter, recipients: &[Party]) -> Result<(), Unsent> {
    let mailer = sendmail().ok_or(Unsent::Never(
        "this node has neither `sendmail` nor --smtp".into(),
    ))?;
    let owner = exec.runner.host.account(letter.named_user.as_deref());
    let owner = owner.map_err(|lack| Unsent::NotNow(format!("the node {lack}")))?;

    // Without MAILFROM the mailer knows the sender best.
    let mut arguments = vec!["-i"];
    if let Some(from) = &letter.from {
        arguments.extend(["-f", &from.address]);
    }
    // The names go as they were written, so that the mailer's aliases apply, and never as options.
    arguments.push("--");
    arguments.extend(recipients.iter().map(|party| &*party.address));

    let directories = std::env::current_dir()
        .into_iter()
        .chain(["/".into()])
        .collect();
    let program = Program {
        path: mailer.into(),
        arguments: arguments.into_iter().map(Into::into).collect(),
        variables: exec
            .runner
            .environment_of(&owner, true)
            .into_iter()
            .collect(),
        place: Some(Place {
            directories,
            input: letter.for_sendmail().into(),
            output: None,
            lists_items: false,
            keeps_streams: false,
        }),
    };
    let launch = Launch {
        task: Task::Run(program),
        user: owner.switch.clone(),
        timeout_at: Uptime::now() + SENDMAIL_TIME,
        // Mail needs no lock.
        lease: Uptime::NEVER,
        stop_by: Uptime::NEVER,
    };

    match exec.warden.run(launch, std::future::pending()).await.status {
        Status::Code(0) => Ok(()),
        Status::Code(code) => {
            let error = format!("sendmail ended with exit code {code}");
            Err(if FINAL_CODES.contains(&code) {
                Unsent::Never(error)
            } else {
                Unsent::NotNow(error)
            })
        }
        Status::Signal(signal) => Err(Unsent::Away(format!(
            "sendmail was ended by signal {signal}"
        ))),
        Status::CannotStart { error, .. } => {
            Err(Unsent::NotNow(format!("cannot start sendmail: {error}")))
        }
        Status::Unable(handicap) => Err(Unsent::Away(format!("the node {handicap}"))),
        Status::NoLease | Status::KeeperDied | Status::WardenDied => {
            Err(Unsent::Away("sendmail was stopped".into()))
        }
    }
}
