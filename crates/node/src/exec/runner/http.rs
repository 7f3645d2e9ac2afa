//! An HTTP job: one request, to the first of its upstreams that takes a connection.

use std::{collections::BTreeMap, time::Duration};

use onecron_core::{
    balance::{self, CallResult, Candidate, Choice},
    limits,
    model::{Handicap, Outcome, Part},
    request::Ending,
};
use onecron_link::Uptime;
use onecron_schedule::HttpCall;
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, Url};

use super::{Executed, LocalRun, env::Variables};
use crate::exec::{
    output::{Recorder, Recording},
    web,
};

/// After this long no further upstream is tried.
const FAILOVER_TIME: Duration = Duration::from_secs(15);

/// This node's open requests to each upstream, for `least-busy`.
#[derive(Default)]
pub struct InUse(Mutex<BTreeMap<u64, u32>>);

struct Using<'a>(&'a InUse, u64);

impl InUse {
    fn enter(&self, key: u64) -> Using<'_> {
        *self.0.lock().entry(key).or_default() += 1;
        Using(self, key)
    }
}

impl Drop for Using<'_> {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock();
        let left = counts.remove(&self.1).unwrap_or(1) - 1;
        counts.extend((left > 0).then_some((self.1, left)));
    }
}

pub(super) async fn call(run: &LocalRun<'_>, variables: &Variables) -> Executed {
    let (started, recorder) = (
        Uptime::now(),
        Recorder::new(run.exec.outputs.path(run.guard.token())),
    );
    let mut exchange = Exchange {
        run,
        variables,
        recorder,
        calls: Vec::new(),
        listing: Vec::new(),
    };

    let request = async {
        exchange
            .try_upstreams()
            .await
            .err()
            .unwrap_or(Ending::new(Outcome::Succeeded, None))
    };
    let ending = run.attempt().watch_over(run.timeout_at, request).await;

    let recording = exchange.recorder.finish();
    let (printed, tail) = (recording.printed, recording.tail.clone().into());
    if printed > 0 {
        drop(tokio::task::spawn_blocking(move || recording.wait(Recording::PATIENCE)).await);
    }

    // A run that was stopped says nothing about the upstream that it was talking to.
    if matches!(ending.outcome, Outcome::Killed | Outcome::Lost) {
        exchange.calls.pop();
    }
    let ending = run.completed(
        Ending {
            calls: exchange.calls,
            ..ending
        },
        started,
        Uptime::now(),
        &exchange.listing,
    );
    Executed {
        ending,
        printed,
        tail,
    }
}

struct Exchange<'a> {
    run: &'a LocalRun<'a>,
    variables: &'a Variables,
    recorder: Recorder,
    calls: Vec<CallResult>,
    listing: Vec<u8>,
}

impl Exchange<'_> {
    async fn try_upstreams(&mut self) -> Result<(), Ending> {
        let call = HttpCall::parse(&self.run.claim.spec.script().command).map_err(Ending::error)?;
        let method = Method::from_bytes(call.method.as_bytes()).map_err(Ending::error)?;
        let (client, first_try) = (
            self.run.exec.web.client().map_err(Ending::error)?,
            Uptime::now(),
        );
        let mut failures = Vec::new();
        for url in self
            .order(&call.upstreams)
            .into_iter()
            .take_while(|_| first_try.elapsed() < FAILOVER_TIME)
        {
            let (key, started) = (balance::key(url.as_str()), Uptime::now());
            let _using = self.run.exec.runner.upstreams.enter(key);

            // Only the origin is ever shown: the rest of a URL may hold a key.
            let origin = url.origin().ascii_serialization();
            let broken = |error| Ending::error(format!("{origin}: {}", web::describe(error)));
            let index = self.calls.len();
            self.calls.push(CallResult {
                key,
                ok: false,
                took: Duration::ZERO,
            });

            let mut response = match self
                .request(client.request(method.clone(), url.clone()))
                .send()
                .await
            {
                Ok(response) => response,
                Err(error) if error.is_connect() && web::lacks_descriptors(&error) => {
                    self.calls.clear();
                    self.run.exec.fitness.start_failed(Handicap::NoDescriptors);
                    return Err(Ending::handed_back(Handicap::NoDescriptors));
                }
                Err(error) if error.is_connect() => {
                    failures.push(format!("{origin}: {}", web::describe(error)));
                    continue;
                }
                // It may have arrived, so only the job's `retries` may send it again.
                Err(error) => return Err(broken(error)),
            };

            while let Some(chunk) = response.chunk().await.map_err(broken)? {
                self.recorder.push(&chunk);
                if self.run.lists_items() && self.listing.len() <= limits::ITEMS_BYTES {
                    self.listing.extend_from_slice(&chunk);
                }
            }
            let status = response.status();
            self.calls[index] = CallResult {
                key,
                ok: status.is_success(),
                took: started.elapsed(),
            };
            return if status.is_success() {
                Ok(())
            } else {
                Err(Ending::error(format!("{origin} answered {status}")))
            };
        }

        Err(Ending::error(format!(
            "no upstream took a connection: {}",
            failures.join("; ")
        )))
    }

    /// The upstreams, by the job's placement rule and its circuit breaker.
    fn order<'u>(&self, upstreams: &'u [Url]) -> Vec<&'u Url> {
        let LocalRun { exec, claim, .. } = self.run;
        let state = exec.cluster.replica.state();
        let Some(job) = state.job(claim.task.job) else {
            return upstreams.iter().collect();
        };

        let in_use = exec.runner.upstreams.0.lock();
        let mut candidates: Vec<Candidate> = Vec::new();
        for url in upstreams.iter().map(Url::as_str) {
            match candidates.iter_mut().find(|known| known.name == url) {
                // Listing an upstream again gives it more weight.
                Some(known) => known.weight += 1,
                None => {
                    let running = in_use.get(&balance::key(url)).copied().unwrap_or(0);
                    candidates.push(
                        Candidate {
                            running,
                            ..Candidate::new(url)
                        }
                        .tracked(&job.tracks, exec.cluster.clock.now()),
                    );
                }
            }
        }

        let choice = Choice {
            turn: claim.turn,
            zone: None,
            ..job.choice(&claim.spec, &claim.task)
        };
        let ranking = balance::rank(&claim.spec.options().placement, &choice, &candidates);
        ranking
            .order
            .iter()
            .filter_map(|chosen| upstreams.iter().find(|url| url.as_str() == chosen.name))
            .collect()
    }

    fn request(&self, mut request: RequestBuilder) -> RequestBuilder {
        let (claim, options) = (self.run.claim, self.run.claim.spec.options());
        for (name, value) in &options.headers {
            request = request.header(name, expand(value, self.variables).into_bytes());
        }
        for name in [
            "Job",
            "Scheduled",
            "Fence",
            "Node",
            "Attempt",
            "Shard",
            "Shards",
        ] {
            if let Some(value) = self
                .variables
                .get(&format!("ONECRON_{}", name.to_uppercase()))
            {
                request = request.header(format!("Onecron-{name}"), value.as_bytes());
            }
        }

        if !options
            .headers
            .iter()
            .any(|(name, _)| name.eq_ignore_ascii_case("idempotency-key"))
        {
            // The same for every attempt at one part of one firing.
            let part = match &claim.task.part {
                Part::Whole => String::new(),
                Part::Node(node) => format!("/{node}"),
                part => format!("/{}", part.index()),
            };
            request = request.header(
                "Idempotency-Key",
                format!("{}@{:#}{part}", claim.name, claim.task.scheduled).into_bytes(),
            );
        }

        match &options.body {
            Some(body) => request.body(expand(body, self.variables)),
            // Some servers refuse a POST that does not give its length.
            None if claim.spec.command.to_uppercase().starts_with('P') => {
                request.header("Content-Length", 0)
            }
            None => request,
        }
    }
}

/// Replaces each `${NAME}` that is set, so that a key can come from an `env-file`.
fn expand(template: &str, variables: &Variables) -> String {
    let mut pieces = template.split("${");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, piece| {
        match piece
            .split_once('}')
            .and_then(|(name, rest)| Some((variables.get(name)?, rest)))
        {
            Some((value, rest)) => text + value + rest,
            None => text + "${" + piece,
        }
    })
}
