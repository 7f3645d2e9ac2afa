//! `MAILTO` and `MAILFROM`, as the crons write them.

use lettre::{
    Address,
    message::{Mailbox, Mailboxes, header::ContentType},
};
use onecron_core::Problem;
use onecron_protocol::excerpt;
use onecron_schedule::JobSpec;
use serde::{Deserialize, Serialize};

/// Of one mail. SMTP servers need take no more.
const RECIPIENTS: usize = 100;

/// A sender or recipient. An address without a domain is a local name, which the mailer completes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Party {
    pub name: Option<String>,
    pub address: String,
}

impl Party {
    pub fn local(user: &str) -> Self {
        Self {
            name: None,
            address: user.into(),
        }
    }

    /// `None` for a local name without a domain to give it.
    pub fn mailbox(&self, domain: Option<&str>) -> Option<Mailbox> {
        let address = if self.address.contains('@') {
            self.address.parse()
        } else {
            Address::new(&self.address, domain?)
        };
        Some(Mailbox::new(self.name.clone(), address.ok()?))
    }
}

impl From<Mailbox> for Party {
    fn from(mailbox: Mailbox) -> Self {
        Self {
            name: mailbox.name,
            address: mailbox.email.to_string(),
        }
    }
}

/// What a job's variables say about its mail.
#[derive(Default)]
pub struct Mailing {
    pub from: Option<Party>,
    /// `None` without `MAILTO`.
    pub to: Option<Vec<Party>>,
    pub content_type: Option<String>,
    /// What is not valid is left out, and said here.
    pub problems: Vec<Problem>,
}

impl Mailing {
    /// `user` is whom the job runs as.
    pub fn of(spec: &JobSpec, user: &str) -> Self {
        let mut mailing = Self::default();
        let value = |name| spec.var(name).map(|text| expand(text, spec, user));

        mailing.to = value("MAILTO").map(|list| mailing.parties("MAILTO", &list));
        if let Some(to) = mailing.to.as_mut().filter(|to| to.len() > RECIPIENTS) {
            to.truncate(RECIPIENTS);
            let message = format!("only the first {RECIPIENTS} recipients in MAILTO get mail");
            mailing
                .problems
                .push(Problem::new(message, "use a mailing list"));
        }

        let senders = mailing.parties("MAILFROM", &value("MAILFROM").unwrap_or_default());
        match &senders[..] {
            [] | [_] => mailing.from = senders.into_iter().next(),
            _ => mailing.problems.push(Problem::new(
                "MAILFROM has several addresses, and is not used",
                "write one, as in `Backups <b@example.com>`",
            )),
        }

        match spec.var("CONTENT_TYPE").filter(|given| !given.is_empty()) {
            Some(given) if ContentType::parse(given).is_err() => {
                mailing.problems.push(Problem::new(
                    "CONTENT_TYPE is not valid, and is not used",
                    "write it like `text/plain; charset=ISO-8859-1`",
                ))
            }
            given => mailing.content_type = given.map(str::to_owned),
        }
        mailing
    }

    fn parties(&mut self, variable: &str, list: &str) -> Vec<Party> {
        // An address may have a `$`, but here that is a variable which is not set.
        if let Ok(mailboxes) = list.parse::<Mailboxes>()
            && !list.contains('$')
        {
            return mailboxes.into_iter().map(Party::from).collect();
        }

        let mut parties = Vec::new();
        let mut is_quoted = false;
        let ends_item = |c: char| {
            is_quoted ^= c == '"';
            !is_quoted && matches!(c, ',' | ';')
        };
        for item in list.split(ends_item) {
            let words = if item.contains('<') {
                vec![item.trim()]
            } else {
                item.split_whitespace().collect()
            };
            for word in words {
                let is_local_name =
                    !word.contains(['@', '$']) && Address::new(word, "localhost").is_ok();
                match word.parse::<Mailbox>() {
                    _ if is_local_name => parties.push(Party::local(word)),
                    Ok(mailbox) if !word.contains('$') => parties.push(mailbox.into()),
                    _ => self.problems.push(Problem::new(
                        format!(
                            "`{}` in {variable} is no mail address, and is left out",
                            excerpt(word)
                        ),
                        "write a user's name, `ops@example.com` or `Ops <ops@example.com>`",
                    )),
                }
            }
        }

        parties
    }
}

/// As cronie does, replaces `$NAME` and `${NAME}`. One that is not set stays.
fn expand(text: &str, spec: &JobSpec, user: &str) -> String {
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end_of_name = piece
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(piece.len());
        let braced = piece
            .strip_prefix('{')
            .and_then(|rest| rest.split_once('}'));
        let (name, rest) = braced.unwrap_or(piece.split_at(end_of_name));

        match spec
            .var(name)
            .or(matches!(name, "USER" | "LOGNAME").then_some(user))
        {
            Some(value) => expanded.extend([value, rest]),
            None => expanded.extend(["$", piece]),
        }
    }
    expanded
}
