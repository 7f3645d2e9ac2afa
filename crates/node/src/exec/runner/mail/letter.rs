//! A run's output as a mail, for a local mailer or for an SMTP server.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use lettre::message::{
    Body, Mailboxes,
    header::{self, ContentTransferEncoding, ContentType, HeaderName, HeaderValue, Headers},
};
use onecron_core::{JobName, Time, model::Outcome};
use serde::{Deserialize, Serialize};

use super::addresses::Party;

#[derive(Serialize, Deserialize)]
pub struct Letter {
    /// Random, and the same in every attempt.
    pub id: u64,
    pub written: Time,
    pub job: JobName,
    pub scheduled: Time,
    pub outcome: Outcome,
    /// Whom the job ran as.
    pub user: String,
    /// As the job names it, which it need not.
    pub named_user: Option<String>,
    pub from: Option<Party>,
    pub to: Vec<Party>,
    /// Those of `to` that have not got it yet.
    pub waiting: Vec<Party>,
    pub subject: String,
    pub content_type: Option<String>,
    pub body: Bytes,
}

impl Letter {
    pub fn sender(&self) -> Party {
        self.from.clone().unwrap_or(Party {
            name: Some("Cron Daemon".into()),
            address: self.user.clone(),
        })
    }

    /// As cron does, it leaves the mailer to complete local names, and to add an id and a date.
    pub fn for_sendmail(&self) -> Vec<u8> {
        let mut headers = self.headers(None);
        headers.set(ContentTransferEncoding::EightBit);
        [
            headers.to_string().replace("\r\n", "\n").as_bytes(),
            b"\n",
            &self.body,
        ]
        .concat()
    }

    pub fn for_smtp(&self, domain: &str) -> Vec<u8> {
        let body = match str::from_utf8(&self.body) {
            Ok(text) => Body::new(text.to_owned()),
            Err(_) => Body::new(self.body.to_vec()),
        };

        let mut headers = self.headers(Some(domain));
        headers.set(header::MessageId::from(format!(
            "<{}.{:x}@{domain}>",
            self.written.secs(),
            self.id
        )));
        headers.set(header::Date::new(
            SystemTime::UNIX_EPOCH + Duration::from_secs(self.written.secs() as u64),
        ));
        headers.set(body.encoding());
        [headers.to_string().as_bytes(), b"\r\n", body.as_ref()].concat()
    }

    fn headers(&self, domain: Option<&str>) -> Headers {
        let raw =
            |name, value: String| HeaderValue::new(HeaderName::new_from_ascii_str(name), value);
        let mut headers = Headers::new();

        let sender = self.sender();
        match sender.mailbox(domain) {
            Some(mailbox) => headers.set(header::From::from(Mailboxes::from(mailbox))),
            None => headers.insert_raw(raw("From", format!("{} (Cron Daemon)", sender.address))),
        }
        match self
            .to
            .iter()
            .map(|party| party.mailbox(domain))
            .collect::<Option<Mailboxes>>()
        {
            Some(mailboxes) => headers.set(header::To::from(mailboxes)),
            None => headers.insert_raw(raw(
                "To",
                Vec::from_iter(self.to.iter().map(|party| &*party.address)).join(", "),
            )),
        }

        headers.set(header::Subject::from(self.subject.clone()));
        headers.set(header::MIME_VERSION_1_0);
        let given = self
            .content_type
            .as_deref()
            .and_then(|given| ContentType::parse(given).ok());
        headers.set(given.unwrap_or(ContentType::TEXT_PLAIN));

        headers.insert_raw(raw("Auto-Submitted", "auto-generated".into()));
        headers.insert_raw(raw("Onecron-Job", self.job.to_string()));
        headers.insert_raw(raw("Onecron-Scheduled", self.scheduled.to_string()));
        headers.insert_raw(raw("Onecron-Outcome", self.outcome.to_string()));
        headers
    }
}
