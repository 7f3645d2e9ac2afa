//! The command of a `type=http` job.

use onecron_protocol::excerpt;
use url::Url;

use crate::{Problem, limits, raw_byte};

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// `METHOD URL[,URL…]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HttpCall {
    pub method: &'static str,
    pub upstreams: Vec<Url>,
}

impl HttpCall {
    pub fn parse(command: &str) -> Result<Self, Problem> {
        let (method, urls) = command
            .split_once(char::is_whitespace)
            .unwrap_or((command, ""));
        let method = METHODS.into_iter().find(|known| known.eq_ignore_ascii_case(method)).ok_or_else(|| {
            Problem::new(
                format!("`{}` is not an HTTP method", excerpt(method)),
                "the command of an HTTP job reads like `POST https://a.example/run,https://b.example/run`",
            )
        })?;

        let texts = split_urls(urls);
        if texts.len() > limits::UPSTREAMS {
            let hint = format!("an HTTP job takes at most {}", limits::UPSTREAMS);
            return Err(Problem::new(
                format!("{} upstreams are too many", texts.len()),
                hint,
            ));
        }

        Ok(Self {
            method,
            upstreams: texts
                .iter()
                .map(|text| parse_url(text))
                .collect::<Result<_, _>>()?,
        })
    }
}

/// Shows only the origin of each URL.
impl std::fmt::Display for HttpCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} {}",
            self.method,
            self.upstreams
                .iter()
                .map(origin_of)
                .collect::<Vec<_>>()
                .join(",")
        )
    }
}

/// The rest of a URL may hold a key.
pub(crate) fn origin_of(url: &Url) -> String {
    let has_more = url.path() != "/" || url.query().is_some();
    url.origin().ascii_serialization() + if has_more { "/…" } else { "" }
}

pub fn origins_of(urls: &[String]) -> Vec<String> {
    let origin =
        |text: &String| parse_url(text).map_or_else(|_| text.clone(), |url| origin_of(&url));
    urls.iter().map(origin).collect()
}

/// A comma also occurs inside a URL, so only one that is followed by a scheme separates two.
pub(crate) fn split_urls(list: &str) -> Vec<String> {
    let mut urls: Vec<String> = Vec::new();
    for piece in list.split(',').map(str::trim_ascii) {
        let has_scheme = piece
            .split_once("://")
            .is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic()));
        match urls.last_mut() {
            Some(last) if !has_scheme => *last += &format!(",{piece}"),
            _ => urls.push(piece.to_owned()),
        }
    }
    urls
}

/// The value of `notify` or `ping`, with each URL in its normal form.
pub fn parse_targets(list: &str) -> Result<Vec<String>, Problem> {
    let urls = split_urls(list);
    if urls.len() > limits::TARGETS {
        return Err(Problem::new(
            "there are too many URLs",
            format!("give at most {}", limits::TARGETS),
        ));
    }
    urls.iter()
        .map(|url| parse_url(url).map(String::from))
        .collect()
}

/// The problem does not quote the text, which may hold a password.
pub(crate) fn parse_url(text: &str) -> Result<Url, Problem> {
    Url::parse(text)
        .ok()
        .filter(|url| {
            matches!(url.scheme(), "http" | "https") && !text.contains(|c: char| c.is_whitespace() || raw_byte(c).is_some())
        })
        .ok_or_else(|| {
            Problem::new(
                "the address is not an HTTP URL",
                "start it with http:// or https://, and write a space as %20 and other bytes likewise",
            )
        })
}

pub(crate) fn parse_header(text: &str) -> Result<(String, String), Problem> {
    let in_name = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
    text.split_once(':')
        .map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
        .filter(|(name, value)| {
            !name.is_empty() && name.chars().all(in_name) && !value.contains(char::is_control)
        })
        .ok_or_else(|| {
            Problem::new(
                "the header is not `Name: value`",
                "write header=\"Content-Type: text/plain\"",
            )
        })
}
