//! Three etcd members with default settings, and a gRPC client for the few calls that are measured.

use std::process::{Command, Stdio};

use onecron_tests::*;
use prost::Message;
use tonic::{client::Grpc, transport::Channel};

pub struct Etcd {
    pub members: Vec<Background>,
    _dir: tempfile::TempDir,
    _relays: Vec<Relay>,
}

pub fn url(member: usize) -> String {
    format!("http://127.0.0.1:{}", 2379 + member * 10)
}

impl Etcd {
    pub fn start() -> Self {
        Self::slowed("", None)
    }

    pub fn slowed(wrapper: &str, delay: Option<std::time::Duration>) -> Self {
        let (dir, listen) = (tempfile::tempdir().unwrap(), |member| {
            format!("127.0.0.1:{}", 2380 + member * 10)
        });
        let relays =
            Vec::from_iter((0..3).filter_map(|member| Some(Relay::to(listen(member), delay?))));
        let peer = |member| {
            format!(
                "http://{}",
                relays.get(member).map_or(&*listen(member), Relay::address)
            )
        };

        let all = [0, 1, 2]
            .map(|member| format!("e{member}={}", peer(member)))
            .join(",");
        let start = |member| {
            let (client, listen, peer) = (url(member), listen(member), peer(member));
            let flags = format!(
                "--name e{member} --initial-cluster {all} --listen-client-urls {client} --advertise-client-urls {client} \
                 --listen-peer-urls http://{listen} --initial-advertise-peer-urls {peer}"
            );
            let mut command = Command::new("etcd");
            command.args(flags.split(' ')).current_dir(dir.path());
            Background::of(
                through(wrapper, command)
                    .stdout(Stdio::null())
                    .stderr(Stdio::null()),
            )
        };

        let etcd = Self {
            members: (0..3).map(start).collect(),
            _dir: dir,
            _relays: relays,
        };
        (0..3).for_each(|member| {
            wait("etcd is up", || {
                block_on(async { Client::to(member).await?.lease().await }).is_some()
            })
        });
        etcd
    }

    pub fn leader(&self) -> usize {
        let leads = |member: &usize| {
            let status: Option<Status> = block_on(async {
                Client::to(*member)
                    .await?
                    .call("/etcdserverpb.Maintenance/Status", ())
                    .await
            });
            status.is_some_and(|status| status.header.unwrap().member_id == status.leader)
        };
        until("etcd has a leader", || (0..3).find(leads))
    }
}

/// Its clones share one connection.
#[derive(Clone)]
pub struct Client(Grpc<Channel>);

impl Client {
    pub async fn to(member: usize) -> Option<Self> {
        Some(Self(Grpc::new(
            Channel::from_shared(url(member))
                .ok()?
                .connect()
                .await
                .ok()?,
        )))
    }

    async fn call<T: Message + Default + 'static>(
        &mut self,
        path: &'static str,
        request: impl Message + 'static,
    ) -> Option<T> {
        self.0.ready().await.ok()?;
        let reply = self.0.unary(
            tonic::Request::new(request),
            path.parse().ok()?,
            tonic_prost::ProstCodec::default(),
        );
        Some(reply.await.ok()?.into_inner())
    }

    pub async fn lease(&mut self) -> Option<i64> {
        let granted: Granted = self
            .call("/etcdserverpb.Lease/LeaseGrant", Grant { seconds: 600 })
            .await?;
        Some(granted.id)
    }

    pub async fn lock_and_unlock(&mut self, name: &str, lease: i64) -> Option<()> {
        let Locked { key } = self
            .call(
                "/v3lockpb.Lock/Lock",
                Lock {
                    name: name.into(),
                    lease,
                },
            )
            .await?;
        self.call("/v3lockpb.Lock/Unlock", Key { key }).await
    }

    /// Writes a key if it has been written this many times.
    pub async fn compare_and_put(&mut self, key: &str, version: i64) -> Option<bool> {
        let request = Txn {
            compare: vec![Compare {
                key: key.into(),
                version: Some(version),
            }],
            success: vec![Operation {
                put: Some(Key { key: key.into() }),
            }],
        };
        self.call("/etcdserverpb.KV/Txn", request)
            .await
            .map(|Committed { succeeded }| succeeded)
    }
}

// The fields of etcd's rpc.proto and v3lock.proto that are used here.

#[derive(Clone, Message)]
struct Status {
    #[prost(message, tag = 1)]
    header: Option<Header>,
    #[prost(uint64, tag = 4)]
    leader: u64,
}

#[derive(Clone, Message)]
struct Header {
    #[prost(uint64, tag = 2)]
    member_id: u64,
}

#[derive(Clone, Message)]
struct Grant {
    #[prost(int64, tag = 1)]
    seconds: i64,
}

#[derive(Clone, Message)]
struct Granted {
    #[prost(int64, tag = 2)]
    id: i64,
}

#[derive(Clone, Message)]
struct Lock {
    #[prost(bytes, tag = 1)]
    name: Vec<u8>,
    #[prost(int64, tag = 2)]
    lease: i64,
}

#[derive(Clone, Message)]
struct Locked {
    #[prost(bytes, tag = 2)]
    key: Vec<u8>,
}

#[derive(Clone, Message)]
struct Key {
    #[prost(bytes, tag = 1)]
    key: Vec<u8>,
}

#[derive(Clone, Message)]
struct Txn {
    #[prost(message, repeated, tag = 1)]
    compare: Vec<Compare>,
    #[prost(message, repeated, tag = 2)]
    success: Vec<Operation>,
}

#[derive(Clone, Message)]
struct Compare {
    #[prost(bytes, tag = 3)]
    key: Vec<u8>,
    #[prost(int64, optional, tag = 4)]
    version: Option<i64>,
}

#[derive(Clone, Message)]
struct Operation {
    #[prost(message, tag = 2)]
    put: Option<Key>,
}

#[derive(Clone, Message)]
struct Committed {
    #[prost(bool, tag = 2)]
    succeeded: bool,
}
