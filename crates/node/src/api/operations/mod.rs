//! What answers each operation, whether it came on the wire or over HTTP.

mod changes;
mod files;
mod freezes;
pub mod leases;
mod lists;
pub mod locks;
mod look;
pub mod output;
mod reads;
mod reports;
mod resources;
mod revisions;
mod runs;
pub mod status;
mod tasks;
mod teams;
mod tokens;
pub mod workers;

use std::{sync::Arc, time::Duration};

use axum::response::IntoResponse;
use onecron_core::{
    State,
    request::{Action, RequestKey, SignedAction},
};
use onecron_protocol::{
    Error, JobId, Problem, Scope,
    operation::{Operation, Period, Routed, Seen},
};
use schemars::JsonSchema;

use super::{Node, access::Caller};
use crate::exec::scheduler::Agent;

/// A request whose caller may make it.
pub struct Asked {
    pub node: Arc<Node>,
    pub caller: Caller,
    /// Who the caller says it is, or else where it calls from.
    pub label: String,
    /// If it has shown the cookie of a shared dashboard.
    pub session: Option<super::http::Session>,
    /// The same for a call that is repeated.
    pub id: u64,
    /// For an HTTP request with an `Idempotency-Key`.
    pub key: Option<RequestKey>,
    /// The scheduler of the program at the other end of the connection.
    pub agent: Arc<Agent>,
}

impl Asked {
    /// The job that the caller means by an exact name.
    fn find_job(&self, state: &State, name: &str) -> Result<JobId, Error> {
        state
            .find_job(&self.caller.whole_name(name))
            .map_err(Error::NotFound)
    }

    /// A job needs this scope, unless it is of one of the caller's own programs.
    fn check_own_or(&self, scope: Scope, job: JobId) -> Result<(), Error> {
        if self
            .caller
            .owns_job(&self.node.cluster.replica.state(), job)
        {
            return Ok(());
        }
        self.caller.check(&self.node, &[scope])
    }

    fn by(&self) -> Arc<str> {
        self.caller.signature(&self.label)
    }

    fn sign(&self, action: Action) -> SignedAction {
        SignedAction {
            id: self
                .key
                .map_or_else(|| self.caller.id_for(self.id), |key| key.id),
            by: self.by(),
            action,
            input: self.key.map(|key| key.input),
        }
    }
}

/// How long a request waits for something to happen.
fn waiting_time(given: Option<Period>, default: Duration) -> Result<Duration, Problem> {
    let wait = given.map_or(default, |wait| wait.0);
    if wait > Duration::from_mins(1) {
        return Err(Problem::new(
            "the wait is too long",
            "wait for at most 1m, and ask again",
        ));
    }
    Ok(wait)
}

pub type Handled<T> = Result<Seen<T>, Error>;

/// An `async fn(Asked, O) -> Handled<O::Reply>`.
pub trait Handler<O: Operation>: Copy + Send + Sync + 'static {
    fn handle(self, asked: Asked, request: O) -> impl Future<Output = Handled<O::Reply>> + Send;
}

impl<O, H, F> Handler<O> for H
where
    O: Operation,
    H: Fn(Asked, O) -> F + Copy + Send + Sync + 'static,
    F: Future<Output = Handled<O::Reply>> + Send,
{
    fn handle(self, asked: Asked, request: O) -> impl Future<Output = Handled<O::Reply>> + Send {
        self(asked, request)
    }
}

/// The wire's table of operations, or HTTP's. It checks the caller's rights before it calls a handler.
pub trait Table {
    fn route<O: Routed<Reply: JsonSchema> + JsonSchema>(&mut self, handler: impl Handler<O>);

    /// Over HTTP, the reply is the body as it is.
    fn download<O: Routed<Reply: IntoResponse> + JsonSchema>(
        &mut self,
        media: &'static str,
        handler: impl Handler<O>,
    );

    /// An operation that has no route.
    fn call<O: Operation>(&mut self, handler: impl Handler<O>);
}

pub fn add_all(table: &mut impl Table) {
    reads::add(table);
    lists::add(table);
    output::add(table);
    changes::add(table);
    files::add(table);
    freezes::add(table);
    reports::add(table);
    resources::add(table);
    revisions::add(table);
    runs::add(table);
    tasks::add(table);
    teams::add(table);
    tokens::add(table);
}
