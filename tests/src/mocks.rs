//! Servers that record what onecron sends them.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use crate::relay::Listener;

#[derive(Debug, Clone)]
pub struct HttpRequest {
    pub method: String,
    pub path: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
    /// What it was answered with.
    pub status: u16,
    /// Unix time.
    pub at: f64,
}

pub struct HttpServer {
    listener: Listener,
    requests: Arc<Mutex<Vec<HttpRequest>>>,
}

impl HttpServer {
    /// `status` is given the number of earlier requests. With 0 the server hangs up without an answer.
    pub fn start(status: impl Fn(usize) -> u16 + Send + Sync + 'static) -> Self {
        Self::with_header("server: mock", status)
    }

    /// Each answer has this header.
    pub fn with_header(
        header: &'static str,
        status: impl Fn(usize) -> u16 + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let seen = requests.clone();
        let listener = Listener::start(move |mut stream| {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> = reader
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let mut words = head.first().into_iter().flat_map(|line| line.split(' '));
            let (Some(method), Some(path)) = (words.next(), words.next()) else {
                return;
            };

            let headers = head[1..].iter().filter_map(|line| line.split_once(": "));
            let headers: BTreeMap<_, _> = headers
                .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
                .collect();
            let mut body = String::new();
            reader
                .take(
                    headers
                        .get("content-length")
                        .map_or(0, |length| length.parse().unwrap()),
                )
                .read_to_string(&mut body)
                .unwrap();
            let mut seen = seen.lock().unwrap();
            let status = status(seen.len());
            seen.push(HttpRequest {
                method: method.into(),
                path: path.into(),
                headers,
                body,
                status,
                at: crate::now(),
            });

            if status != 0 {
                drop(write!(
                    stream,
                    "HTTP/1.1 {status} X\r\n{header}\r\ncontent-length: 6\r\n\r\nreply\n"
                ));
            }
        });
        Self { listener, requests }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.listener.address)
    }

    pub fn requests(&self) -> Vec<HttpRequest> {
        self.requests.lock().unwrap().clone()
    }
}

pub struct SmtpServer {
    listener: Listener,
    mails: Arc<Mutex<Vec<String>>>,
    is_away: Arc<AtomicBool>,
}

impl SmtpServer {
    /// It refuses every recipient called `nobody`, and hangs up while it is away.
    pub fn start() -> Self {
        let is_away = Arc::<AtomicBool>::default();
        let hangs_up = is_away.clone();
        let mails = Arc::<Mutex<Vec<_>>>::default();
        let received = mails.clone();
        let listener = Listener::start(move |stream| {
            let say = |line: &str| drop(write!(&stream, "{line}\r\n"));
            let (mut transcript, mut in_data) = (String::new(), false);
            if hangs_up.load(SeqCst) {
                return;
            }
            say("220 mock");
            for line in BufReader::new(&stream).lines().map_while(Result::ok) {
                transcript = transcript + &line + "\n";
                match (in_data, line.as_str()) {
                    (true, ".") => {
                        received
                            .lock()
                            .unwrap()
                            .push(std::mem::take(&mut transcript));
                        in_data = false;
                        say("250 taken");
                    }
                    (true, _) => {}
                    (_, "DATA") => {
                        in_data = true;
                        say("354 go on");
                    }
                    (_, "QUIT") => return say("221 bye"),
                    _ if line.starts_with("EHLO") => say("250-mock\r\n250 AUTH PLAIN"),
                    _ if line.starts_with("AUTH") => say("235 welcome"),
                    _ if line.starts_with("RCPT TO:<nobody@") => say("550 no such user"),
                    _ => say("250 ok"),
                }
            }
        });
        Self {
            listener,
            mails,
            is_away,
        }
    }

    pub fn url(&self) -> String {
        format!("smtp://{}", self.listener.address)
    }

    pub fn set_away(&self, is_away: bool) {
        self.is_away.store(is_away, SeqCst);
    }

    /// Each with the commands that led up to it.
    pub fn mails(&self) -> Vec<String> {
        self.mails.lock().unwrap().clone()
    }
}
