//! The framed protocol between nodes, and between a client and a node.
//!
//! A frame is a length, a call number and an encoded value. Calls share one connection and are
//! answered in any order. Call 0 is the [`Hello`].

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::StreamExt;
use onecron_protocol::{
    Error, NodeName, Problem, codec,
    operation::{Call, Operation, Seen},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::{mpsc, oneshot},
};
use tokio_util::{
    codec::{FramedRead, LengthDelimitedCodec},
    task::AbortOnDropHandle,
};

use crate::trust::Dialer;

/// The versions of what clients say, newest first. The TLS handshake picks the newest that both sides have.
pub const CLIENT_PROTOCOLS: &[&[u8]] = &[b"onecron/2"];

/// The same for what nodes say to each other.
pub const PEER_PROTOCOLS: &[&[u8]] = &[b"onecron-peer/2"];

/// Room for the largest job set, which travels as text and parsed.
pub const FRAME_BYTES: usize = 192 << 20;

/// Calls in flight on one connection.
pub const CALLS: usize = 1_024;

/// A node that has to ask the leader about a token may take two seconds of this.
const CONNECT_TIME: Duration = Duration::from_secs(3);

/// Extra time to allow for moving and storing this much, at a pessimistic 2 MB a second.
pub fn time_for(bytes: usize) -> Duration {
    Duration::from_micros(bytes as u64 / 2)
}

/// Who is calling, and whom they mean to reach.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hello {
    /// An administrator or a program. Without a token it has shown a certificate.
    Client { token: Option<String> },
    /// An address may have passed to another node, or another cluster, since it was stored.
    Peer {
        cluster: u64,
        to: u64,
        to_name: NodeName,
        from_address: String,
    },
    /// A node that is not a member yet.
    Newcomer,
}

impl Hello {
    pub fn protocols(&self) -> &'static [&'static [u8]] {
        match self {
            Self::Client { .. } => CLIENT_PROTOCOLS,
            Self::Peer { .. } | Self::Newcomer => PEER_PROTOCOLS,
        }
    }
}

/// The frames that arrive on a stream.
pub struct Frames<R> {
    reader: FramedRead<R, LengthDelimitedCodec>,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader: LengthDelimitedCodec::builder()
                .max_frame_length(FRAME_BYTES)
                .new_read(reader),
        }
    }

    /// A longer frame ends the stream.
    pub fn limit(&mut self, bytes: usize) {
        self.reader.decoder_mut().set_max_frame_length(bytes);
    }

    /// The next call number and body. `None` when the stream has ended or is broken.
    pub async fn next(&mut self) -> Option<(u64, Bytes)> {
        let mut frame = self.reader.next().await?.ok()?;
        if frame.len() > 1 << 20 {
            // The buffer would keep the size of the largest frame for good.
            *self.reader.read_buffer_mut() = BytesMut::from(&self.reader.read_buffer()[..]);
        }
        Some((frame.try_get_u64().ok()?, frame.freeze()))
    }
}

pub fn put_frame(bytes: &mut Vec<u8>, call: u64, body: &[u8]) {
    bytes.put_u32((8 + body.len()) as u32);
    bytes.put_u64(call);
    bytes.extend_from_slice(body);
}

/// Writes frames until the queue closes. Those that are ready together go out in one write.
pub async fn write_frames(
    mut writer: impl AsyncWrite + Unpin,
    mut queue: mpsc::Receiver<(u64, Vec<u8>)>,
) -> io::Result<()> {
    let mut ready = Vec::new();
    while queue.recv_many(&mut ready, CALLS).await > 0 {
        let mut bytes = Vec::new();
        for (call, body) in ready.drain(..) {
            put_frame(&mut bytes, call, &body);
        }
        writer.write_all(&bytes).await?;
        writer.flush().await?;
    }
    Ok(())
}

/// Those who wait for a reply, by call number. `None` once the connection is broken.
type Waiting = Arc<Mutex<Option<(u64, HashMap<u64, oneshot::Sender<Bytes>>)>>>;

/// An authenticated connection to one node.
pub struct Connection {
    address: String,
    outbox: mpsc::Sender<(u64, Vec<u8>)>,
    waiting: Waiting,
    _task: AbortOnDropHandle<()>,
}

impl Connection {
    pub async fn as_client(address: &str, dialer: &Dialer) -> Result<Self, Error> {
        let token = dialer.token.as_ref().map(|token| token.expose().to_owned());
        Self::open(address, dialer, Hello::Client { token }).await
    }

    pub async fn open(address: &str, dialer: &Dialer, hello: Hello) -> Result<Self, Error> {
        let opening = async {
            let connection = Self::handshake(address, dialer, hello.protocols())
                .await
                .map_err(|error| explain(address, &error))?;
            connection.call::<()>(&hello).await.map(|()| connection)
        };
        let timed_out = |_| explain(address, &io::ErrorKind::TimedOut.into());
        tokio::time::timeout(CONNECT_TIME, opening)
            .await
            .map_err(timed_out)?
    }

    async fn handshake(address: &str, dialer: &Dialer, protocols: &[&[u8]]) -> io::Result<Self> {
        let (reader, writer) = tokio::io::split(dialer.dial(address, protocols).await?);
        let (outbox, queue) = mpsc::channel(CALLS);
        let waiting: Waiting = Arc::new(Mutex::new(Some(Default::default())));
        let callers = waiting.clone();
        let task = tokio::spawn(async move {
            let mut frames = Frames::new(reader);
            let dispatch = async {
                while let Some((call, body)) = frames.next().await {
                    let caller = callers
                        .lock()
                        .as_mut()
                        .and_then(|(_, callers)| callers.remove(&call));
                    caller.map(|caller| caller.send(body));
                }
            };
            tokio::select! {
                () = dispatch => {}
                _ = write_frames(writer, queue) => {}
            }
            callers.lock().take();
        });

        Ok(Self {
            address: address.to_owned(),
            outbox,
            waiting,
            _task: AbortOnDropHandle::new(task),
        })
    }

    pub fn is_broken(&self) -> bool {
        self.waiting.lock().is_none()
    }

    /// For an operation that needs no id and no name.
    pub async fn ask<O: Operation>(&self, time: Duration, request: &O) -> Result<O::Reply, Error> {
        let seen: Seen<O::Reply> = self.call_within(time, &Call::of(request)).await?;
        Ok(seen.data)
    }

    pub async fn call_within<T: DeserializeOwned>(
        &self,
        time: Duration,
        request: &impl Serialize,
    ) -> Result<T, Error> {
        let silent = |_| {
            Err(Error::unavailable(format!(
                "{} did not answer in time",
                self.address
            )))
        };
        tokio::time::timeout(time, self.call(request))
            .await
            .unwrap_or_else(silent)
    }

    /// Has no time limit of its own. Dropping it forgets the call.
    pub async fn call<T: DeserializeOwned>(&self, request: &impl Serialize) -> Result<T, Error> {
        self.call_encoded(codec::encode(request)).await
    }

    pub async fn call_encoded<T: DeserializeOwned>(&self, body: Vec<u8>) -> Result<T, Error> {
        struct Forget<'a>(&'a Waiting, u64);
        impl Drop for Forget<'_> {
            fn drop(&mut self) {
                self.0
                    .lock()
                    .as_mut()
                    .map(|(_, callers)| callers.remove(&self.1));
            }
        }

        if body.len() + 8 > FRAME_BYTES {
            return Err(Problem::new("the request is too large", "split it").into());
        }
        let closed = || Error::unavailable(format!("{} closed the connection", self.address));
        let (reply_to, reply) = oneshot::channel();
        let call = {
            let mut waiting = self.waiting.lock();
            let (next, callers) = waiting.as_mut().ok_or_else(closed)?;
            callers.insert(*next, reply_to);
            std::mem::replace(next, *next + 1)
        };

        let _forget = Forget(&self.waiting, call);
        self.outbox.send((call, body)).await.map_err(|_| closed())?;
        codec::decode::<Result<T, Error>>(&reply.await.map_err(|_| closed())?).map_err(|error| {
            Error::Unreadable(Problem::new(
                format!("cannot read the reply from {}: {error}", self.address),
                "use the same version of onecron on both",
            ))
        })?
    }
}

pub fn explain(address: &str, error: &io::Error) -> Error {
    match error
        .get_ref()
        .and_then(|inner| inner.downcast_ref::<rustls::Error>())
    {
        Some(rustls::Error::InvalidCertificate(_)) => Error::Unauthenticated(Problem::new(
            format!(
                "refused: the secret is not the one that {address} has, or the token is not of its cluster"
            ),
            "use the secret file that the cluster's nodes were started with, or a token made since that last changed",
        )),
        Some(rustls::Error::AlertReceived(rustls::AlertDescription::NoApplicationProtocol)) => {
            Error::from(Problem::new(
                format!("{address} has no version of the protocol in common with this program"),
                "upgrade the older of the two",
            ))
        }
        Some(tls) => Error::Unavailable(Problem::new(
            format!("{address} does not speak onecron: {tls}"),
            "check the port",
        )),
        None => Error::Unavailable(Problem::new(
            format!("cannot reach {address}: {error}"),
            "check that the node is running, and that this is its --listen address",
        )),
    }
}
