//! HTTP written out by hand, so that a test can also get it wrong.

use onecron_client::Secret;
use onecron_link::trust::{self, Dialer};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::block_on;

#[derive(Clone)]
pub struct Api {
    pub address: String,
    /// Trusts the cluster, and shows no certificate.
    pub dialer: Dialer,
    token: String,
}

#[derive(Debug)]
pub struct Answer {
    /// 0 if the connection was closed without one.
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Api {
    pub(crate) fn new(address: String, secret: &Secret, token: &str) -> Self {
        let dialer = Dialer::new(secret.token_for(b"never issued").unwrap().into()).unwrap();
        Self {
            address,
            dialer,
            token: token.into(),
        }
    }

    /// A request's head, for a route such as `GET /v1/jobs`. HTTP/1.0 keeps the answer in one piece.
    pub fn head(&self, route: &str, length: usize) -> String {
        let credential = if self.token.is_empty() {
            String::new()
        } else {
            format!("authorization: Bearer {}\r\n", self.token)
        };
        format!("{route} HTTP/1.0\r\n{credential}content-length: {length}\r\n\r\n")
    }

    pub async fn open(&self, bytes: &[u8]) -> impl AsyncRead + AsyncWrite + Unpin + use<> {
        let mut stream = self
            .dialer
            .dial(&self.address, &[trust::HTTP])
            .await
            .unwrap();
        drop((stream.write_all(bytes).await, stream.flush().await));
        stream
    }

    pub fn raw(&self, bytes: &[u8]) -> Answer {
        let mut reply = Vec::new();
        drop(block_on(async {
            self.open(bytes).await.read_to_end(&mut reply).await
        }));
        let reply = String::from_utf8_lossy(&reply);
        let (head, body) = reply.split_once("\r\n\r\n").unwrap_or_default();
        Answer {
            status: head.get(9..12).map_or(0, |code| code.parse().unwrap()),
            head: head.into(),
            body: body.into(),
        }
    }

    pub fn send(&self, route: &str, body: &str) -> Answer {
        self.raw((self.head(route, body.len()) + body).as_bytes())
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send(&format!("GET {path}"), "")
    }
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    #[track_caller]
    pub fn data(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        self.json()["data"].take()
    }

    /// Asserts the status, and the one shape of an error.
    #[track_caller]
    pub fn refused(&self, status: u16, words: &str) {
        assert!(
            self.status == status && self.body.contains(words),
            "wanted {status} and `{words}`: {self:?}"
        );
        assert!(
            ["code", "message", "hint"]
                .iter()
                .all(|field| self.json()["error"][field].is_string())
        );
    }
}
