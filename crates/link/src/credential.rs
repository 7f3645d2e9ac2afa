//! What proves to a cluster who is calling, and to the caller which cluster is answering.

use std::{fs::File, io::Read, path::Path, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use onecron_protocol::{Fingerprint, Problem, TokenDigest};
use ring::{digest, hmac, rand::SecureRandom};

use crate::trust::Authority;

#[derive(Clone)]
pub enum Credential {
    Secret(Secret),
    Token(AccessToken),
}

impl From<&Secret> for Credential {
    fn from(secret: &Secret) -> Self {
        Self::Secret(secret.clone())
    }
}

impl From<AccessToken> for Credential {
    fn from(token: AccessToken) -> Self {
        Self::Token(token)
    }
}

/// What a cluster's nodes and administrators share. Whoever has it can run commands on every node.
///
/// While it is being rotated it has two lines, the old and then the new. Two parties trust each other
/// if they have a line in common.
#[derive(Clone)]
pub struct Secret(Vec<String>);

impl Secret {
    /// Anyone who can reach a node can test guesses offline against its certificate.
    const LENGTH: std::ops::RangeInclusive<usize> = 32..=4_096;

    pub fn generate() -> Result<Self, Problem> {
        let mut bytes = [0; 32];
        let filled = ring::rand::SystemRandom::new().fill(&mut bytes);
        filled.map_err(|_| {
            Problem::new(
                "the system gave no random bytes",
                "check that getrandom(2) is allowed",
            )
        })?;
        Ok(Self(vec![
            bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
        ]))
    }

    pub fn read(path: &Path) -> Result<Self, Problem> {
        let make_one = || {
            format!(
                "make one with `onecron secret > {}`, and copy it to every node",
                path.display()
            )
        };

        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| {
            file.take(8 * *Self::LENGTH.end() as u64)
                .read_to_end(&mut bytes)
        });
        read.map_err(|error| {
            let missing = error.kind() == std::io::ErrorKind::NotFound;
            let hint = if missing {
                make_one()
            } else {
                "it must be a file that this user can read".into()
            };
            Problem::new(format!("cannot read the secret: {error}"), hint).in_file(path.display())
        })?;

        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        let parsed = if malformed { "" } else { &text }.parse();
        // The file may be another one that was named by mistake, so the hint does not write over it.
        let hint = "copy the file that the cluster's nodes have; `onecron secret` prints one for a new cluster";
        parsed.map_err(|problem| {
            Problem {
                hint: hint.into(),
                ..problem
            }
            .in_file(path.display())
        })
    }

    /// The newest line.
    pub fn expose(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }

    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// The certificates that curl and its like need in order to trust the nodes, in PEM.
    pub fn authorities(&self) -> Result<String, Problem> {
        self.lines()
            .map(|line| Ok(Authority::of(line)?.pem()))
            .collect()
    }

    /// Those of the authorities, one for each line.
    #[doc(hidden)]
    pub fn fingerprints(&self) -> Result<Vec<Fingerprint>, Problem> {
        self.lines()
            .map(|line| Ok(Authority::of(line)?.fingerprint))
            .collect()
    }

    /// The API token for a request. A request that is sent again gets the same one.
    pub fn token_for(&self, request: &[u8]) -> Result<AccessToken, Problem> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.expose().as_bytes());
        let own = hmac::sign(&key, &[b"api token ", request].concat());
        let bytes = [&Authority::of(self.expose())?.fingerprint, own.as_ref()].concat();
        format!("{}{}", AccessToken::PREFIX, URL_SAFE_NO_PAD.encode(bytes)).parse()
    }
}

impl FromStr for Secret {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let blank = |c: char| c.is_whitespace() || c == '\u{feff}';
        let lines: Vec<_> = text
            .lines()
            .map(|line| line.trim_matches(blank))
            .filter(|line| !line.is_empty())
            .collect();
        if !(1..=2).contains(&lines.len())
            || lines.iter().any(|line| !Self::LENGTH.contains(&line.len()))
        {
            let message = "a secret is one line of 32 to 4,096 characters, or two while it is rotated, and this is not";
            return Err(Problem::new(message, "make one with `onecron secret`"));
        }
        Ok(Self(lines.into_iter().map(str::to_owned).collect()))
    }
}

/// A scoped API token. It carries the fingerprint of the cluster's authority, so it is all that a client needs.
#[derive(Clone)]
pub struct AccessToken {
    text: String,
    /// Of the line of the secret that it was made under.
    #[doc(hidden)]
    pub authority: Fingerprint,
}

impl AccessToken {
    const PREFIX: &str = "onecron_";

    pub fn expose(&self) -> &str {
        &self.text
    }

    pub fn digest(&self) -> TokenDigest {
        sha256(self.text.as_bytes())
    }
}

impl FromStr for AccessToken {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        let bytes = text
            .strip_prefix(Self::PREFIX)
            .and_then(|rest| URL_SAFE_NO_PAD.decode(rest).ok());
        let authority = bytes
            .filter(|bytes| bytes.len() == 64)
            .and_then(|bytes| bytes.first_chunk().copied());
        let invalid = || {
            Problem::new(
                "refused: this is not an API token",
                "copy all that `onecron token create` printed",
            )
        };

        Ok(Self {
            text: text.to_owned(),
            authority: authority.ok_or_else(invalid)?,
        })
    }
}

pub(crate) fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut sum = [0; 32];
    sum.copy_from_slice(digest::digest(&digest::SHA256, bytes).as_ref());
    sum
}
