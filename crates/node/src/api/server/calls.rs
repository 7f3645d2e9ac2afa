//! From a client's frame to the handler of its operation.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use onecron_protocol::{
    Error, Problem, codec, excerpt,
    operation::{ANY, Call, Operation},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    api::{
        Node,
        access::Caller,
        operations::{self, Asked, Handler, Table, leases},
    },
    base::{blocking, heavy},
    exec::scheduler::Agent,
};

static OPERATIONS: LazyLock<Operations> = LazyLock::new(|| {
    let mut table = Operations::default();
    operations::add_all(&mut table);
    table.add(leases::submit, Replies::Small);
    table.add(leases::renew, Replies::Small);
    table.add(leases::get_news, Replies::Small);
    table.add(leases::get_offers, Replies::Small);
    table.add(leases::answer_offers, Replies::Small);
    table
});

pub async fn answer(node: Arc<Node>, caller: Caller, agent: Arc<Agent>, body: Bytes) -> Vec<u8> {
    let Call {
        operation,
        id,
        by,
        request,
    } = match decode(body) {
        Ok(call) => call,
        Err(error) => return refuse(error),
    };

    let Some(serve) = OPERATIONS.0.get(operation.as_str()) else {
        let message = format!(
            "{} does not know the operation `{}`",
            node.cluster.name,
            excerpt(&operation)
        );
        let unknown = Problem::new(message, "upgrade the nodes before their clients");
        return refuse(caller.check(&node, ANY).err().unwrap_or(unknown.into()));
    };

    serve(
        Asked {
            node,
            caller,
            label: by,
            id,
            key: None,
            session: None,
            agent,
        },
        request,
    )
    .await
}

pub fn decode<T: DeserializeOwned>(body: Bytes) -> Result<T, Error> {
    heavy(body.len(), move || codec::decode(&body)).map_err(|error| {
        Problem::new(
            format!("cannot read the request: {error}"),
            "upgrade the nodes before their clients",
        )
        .into()
    })
}

pub fn reply(result: Result<impl Serialize, Error>) -> Vec<u8> {
    codec::encode(&result)
}

pub fn refuse(error: impl Into<Error>) -> Vec<u8> {
    reply(Err::<(), _>(error.into()))
}

type Serve = Box<dyn Fn(Asked, Bytes) -> BoxFuture<'static, Vec<u8>> + Send + Sync>;

#[derive(Default)]
struct Operations(HashMap<&'static str, Serve>);

#[derive(Clone, Copy)]
enum Replies {
    Small,
    /// One may hold every job, so it is encoded off the node's thread.
    AnySize,
}

impl Operations {
    fn add<O: Operation>(&mut self, handler: impl Handler<O>, replies: Replies) {
        let answer = move |asked: Asked, request: Bytes| async move {
            asked.caller.check(&asked.node, O::SCOPES)?;
            handler.handle(asked, decode(request)?).await
        };
        let encode = move |outcome| match replies {
            Replies::Small => reply(outcome),
            Replies::AnySize => blocking(|| reply(outcome)),
        };
        self.0.insert(
            O::NAME,
            Box::new(move |asked, request| answer(asked, request).map(encode).boxed()),
        );
    }
}

impl Table for Operations {
    fn route<O: Operation>(&mut self, handler: impl Handler<O>) {
        self.call(handler);
    }

    fn download<O: Operation>(&mut self, _: &'static str, handler: impl Handler<O>) {
        self.call(handler);
    }

    fn call<O: Operation>(&mut self, handler: impl Handler<O>) {
        self.add(handler, Replies::AnySize);
    }
}
