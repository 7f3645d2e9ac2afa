//! `onecron ui`: a door to the dashboard on this machine's loopback.
//!
//! The browser speaks plain HTTP to this process, which speaks TLS to a node with the user's
//! credential. So the browser needs no certificate, and never holds the credential. Every address
//! starts with a random key that no other site and no other user knows. There is no cookie, since a
//! cookie would be sent to every port of this machine.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use axum::{
    Json,
    body::Body,
    http::{Request, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use onecron_core::Problem;
use onecron_link::{Remote, Secret, trust};
use onecron_protocol::operation::{BY_HEADER, GetStatus};
use tokio::{net::TcpListener, time::timeout};

use crate::{connect::Target, failure::CliResult, print};

const IDEMPOTENCY_KEY: &str = "idempotency-key";

#[derive(clap::Args)]
#[command(
    after_help = "From another machine:\n  ssh -L 7780:127.0.0.1:7780 HOST onecron ui --port 7780 --no-open"
)]
pub struct Args {
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
}

struct Door {
    client: Remote,
    /// Whom the dashboard's actions are recorded as made by.
    operator: String,
    key: String,
    /// The browser is started with this instead of the key, since other users can read its arguments. It works once.
    ticket: String,
    ticket_used: AtomicBool,
    /// The node that answered last.
    node: AtomicUsize,
}

pub async fn run(args: Args, target: &Target) -> CliResult {
    let client = target.client()?;
    client.ask(GetStatus {}).await?;
    let listener = TcpListener::bind(("127.0.0.1", args.port.unwrap_or(0)))
        .await
        .map_err(|error| {
            Problem::new(
                format!("cannot listen: {error}"),
                "choose another --port, or leave it out",
            )
        })?;
    let random = || Secret::generate().map(|secret| secret.expose()[..32].to_owned());
    let door = Arc::new(Door {
        client,
        operator: crate::connect::operator(),
        key: random()?,
        ticket: random()?,
        ticket_used: args.no_open.into(),
        node: 0.into(),
    });

    let base = format!("http://{}", listener.local_addr()?);
    print::lines([format!("{base}/{}/", door.key)])?;
    print::note("Whoever has this address has your rights, until you press Ctrl-C.");
    if !args.no_open && open::that_detached(format!("{base}/{}", door.ticket)).is_err() {
        print::note("No browser could be started; open the address yourself.");
    }

    loop {
        let (door, (socket, _)) = (door.clone(), listener.accept().await?);
        tokio::spawn(async move {
            let answer = hyper::service::service_fn(|request| async {
                Ok::<_, std::convert::Infallible>(door.answer(request).await)
            });
            hyper::server::conn::http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(socket), answer)
                .await
        });
    }
}

impl Door {
    async fn answer(&self, request: Request<Incoming>) -> Response {
        let given = |name| {
            request
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
        };

        let host = given(header::HOST).unwrap_or_default();
        let is_local = matches!(host.rsplit_once(':'), Some(("127.0.0.1" | "localhost", _)));
        let from_here =
            given(header::ORIGIN).is_none_or(|origin| origin.strip_prefix("http://") == Some(host));
        let target = request
            .uri()
            .path_and_query()
            .map_or("", |target| target.as_str())
            .trim_start_matches('/');
        let (key, rest) = target.split_once('/').unwrap_or((target, ""));

        // Compared by their digests, so that the time taken says nothing about the key.
        let is = |own: &str| {
            onecron_schedule::digest((&self.key, key)) == onecron_schedule::digest((&self.key, own))
                && key == own
        };
        if is_local && is(&self.ticket) && !self.ticket_used.swap(true, SeqCst) {
            return Redirect::to(&format!("/{}/", self.key)).into_response();
        }

        if !(is_local && from_here && is(&self.key)) {
            return (
                StatusCode::FORBIDDEN,
                "Open the address that `onecron ui` printed.\n",
            )
                .into_response();
        }

        let mut onward = Request::builder()
            .method(request.method())
            .uri(format!("/{rest}"))
            .header(header::HOST, "onecron")
            .header(BY_HEADER, &self.operator);
        if let Some(key) = request.headers().get(IDEMPOTENCY_KEY) {
            onward = onward.header(IDEMPOTENCY_KEY, key);
        }
        self.forward(onward, request.into_body()).await.unwrap_or_else(|error| {
            let body = serde_json::json!({ "error": { "code": "unavailable", "message": error.to_string(), "hint": "" } });
            (StatusCode::BAD_GATEWAY, Json(body)).into_response()
        })
    }

    async fn forward(
        &self,
        mut request: axum::http::request::Builder,
        body: Incoming,
    ) -> Result<Response, Box<dyn std::error::Error + Send + Sync>> {
        let (addresses, dialer) = self.client.endpoints();
        if let Some(token) = &dialer.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.expose()));
        }
        for _ in addresses {
            let address = &addresses[self.node.load(SeqCst) % addresses.len()];
            let Ok(Ok(stream)) = timeout(
                std::time::Duration::from_secs(2),
                dialer.dial(address, &[trust::HTTP]),
            )
            .await
            else {
                self.node.fetch_add(1, SeqCst);
                continue;
            };

            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            return Ok(sender
                .send_request(request.body(body)?)
                .await?
                .map(Body::new));
        }
        Err("no node can be reached".into())
    }
}
