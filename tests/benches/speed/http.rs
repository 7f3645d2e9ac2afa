//! Requests with JSON, on a connection that is kept open.

use onecron_tests::Api;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
};

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

pub struct Http {
    socket: BufReader<Box<dyn Socket>>,
    /// Only a node needs a credential.
    api: Option<Api>,
}

impl Http {
    pub async fn to_node(api: &Api) -> Self {
        Self {
            socket: BufReader::new(Box::new(api.open(b"").await)),
            api: Some(api.clone()),
        }
    }

    pub async fn to(url: &str) -> Self {
        let address = url.trim_start_matches("http://");
        let socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Self {
            socket: BufReader::new(Box::new(socket)),
            api: None,
        }
    }

    /// For a route such as `POST /v1/locks/x/acquire`. The request must succeed.
    pub async fn send(&mut self, route: &str, body: &Value) -> Value {
        let body = body.to_string();
        let head = match &self.api {
            Some(api) => api.head(route, body.len()),
            None => format!("{route} HTTP/1.0\r\ncontent-length: {}\r\n\r\n", body.len()),
        };
        let request = head.replace("HTTP/1.0", "HTTP/1.1\r\nhost: bench") + &body;
        self.socket.write_all(request.as_bytes()).await.unwrap();
        self.socket.flush().await.unwrap();

        let (mut head, mut length) = (String::new(), 0);
        while !head.ends_with("\r\n\r\n") {
            let start = head.len();
            assert!(self.socket.read_line(&mut head).await.unwrap() > 0);
            head[start..].make_ascii_lowercase();
            if let Some(value) = head[start..].strip_prefix("content-length: ") {
                length = value.trim().parse().unwrap();
            }
        }
        let mut answer = vec![0; length];
        self.socket.read_exact(&mut answer).await.unwrap();
        let answer: Value = serde_json::from_slice(&answer).unwrap();
        assert!(head.starts_with("http/1.1 200"), "{route}: {answer}");
        answer
    }
}
