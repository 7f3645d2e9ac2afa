//! An HTTP job: one request, to the first of its upstreams that takes it.

use std::{collections::BTreeMap, time::Duration};

use onecron_core::{
    balance::{self, CallResult, Candidate, Choice},
    limits,
    model::{Handicap, Outcome, Part},
    request::Ending,
    scheduler::Claim,
};
use onecron_link::Uptime;
use onecron_protocol::http_status::{Fate, Setback};
use onecron_schedule::{HttpCall, to_bytes};
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use url::form_urlencoded;

use super::{
    Executed, LocalRun,
    env::{self, Variables},
};
use crate::exec::{
    output::{Recorder, Recording},
    web::{self, Route, Trust, Unreachable},
};

/// After this long no further upstream is tried.
const FAILOVER_TIME: Duration = Duration::from_secs(60);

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

/// An error is the result of a run that sent nothing.
pub(super) async fn call(run: &LocalRun<'_>, variables: &Variables) -> Result<Executed, Ending> {
    let route = route(run, variables).await?;
    let started = Uptime::now();
    let mut exchange = Exchange {
        run,
        variables,
        route,
        recorder: Recorder::new(run.exec.outputs.path(run.guard.token())),
        calls: Vec::new(),
        listing: Vec::new(),
        setback: Setback {
            fate: Fate::TurnedAway,
            retry_after: None,
        },
    };
    let attempt = run.attempt();
    let ending = tokio::select! {
        ending = attempt.watch_over(run.timeout_at, exchange.try_upstreams()) => ending,
        () = run.keep_alive() => attempt.stopped(),
    };
    if run.is_left_to_service(&ending, exchange.setback) {
        // The service's silence counts from now.
        drop(run.exec.cluster.keep_run(run.id()).await);
        return Ok(Executed {
            is_left_to_service: true,
            ..ending.into()
        });
    }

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
    let ending = Ending {
        setback: Some(exchange.setback),
        ..ending
    };
    Ok(Executed {
        ending,
        printed,
        tail,
        is_left_to_service: false,
    })
}

/// A proxy or certificates that the node has for itself are not the job's.
async fn route(run: &LocalRun<'_>, variables: &Variables) -> Result<Route, Ending> {
    let variable = |name: &str| {
        let inherited = run
            .exec
            .runner
            .inherited
            .iter()
            .find(|(known, _)| known == name);
        variables
            .get(name)
            .cloned()
            .or_else(|| Some(inherited?.1.to_str()?.to_owned()))
    };

    let given = web::CA_VARIABLES
        .into_iter()
        .find_map(|name| Some((name, variable(name).filter(|path| !path.is_empty())?)));
    let Some((name, path)) = given else {
        return Ok(Route::new(run.exec.web.system_trust(), variable));
    };
    let trust = Trust::of_pem(&env::read_file(run, name, &path).await?)
        .map_err(|problem| env::bad_file(name, &path, problem))?;
    Ok(Route::new(trust, variable))
}

struct Exchange<'a> {
    run: &'a LocalRun<'a>,
    variables: &'a Variables,
    route: Route,
    recorder: Recorder,
    calls: Vec<CallResult>,
    listing: Vec<u8>,
    /// As it stands now, since the run may be stopped at any point.
    setback: Setback,
}

/// What came of trying one upstream.
enum Tried {
    Ended(Ending),
    /// It has certainly not acted on the request, for this reason.
    Next(String),
}

impl Exchange<'_> {
    async fn try_upstreams(&mut self) -> Ending {
        let call = match HttpCall::parse(&self.run.claim.spec.script().command) {
            Ok(call) => call,
            Err(problem) => return Ending::error(problem),
        };

        let (first_try, mut refusals) = (Uptime::now(), Vec::new());
        for url in self.order(&call.upstreams) {
            match self.try_upstream(&call, url).await {
                Tried::Ended(ending) => return ending,
                Tried::Next(why) => refusals.push(why),
            }
            if first_try.elapsed() > FAILOVER_TIME {
                break;
            }
        }
        Ending::error(format!(
            "no upstream took the request: {}",
            refusals.join("; ")
        ))
    }

    async fn try_upstream(&mut self, call: &HttpCall, url: &Url) -> Tried {
        let (key, started) = (balance::key(url.as_str()), Uptime::now());
        let _using = self.run.exec.runner.upstreams.enter(key);
        let index = self.calls.len();
        self.calls.push(CallResult {
            key,
            ok: false,
            took: Duration::ZERO,
        });

        // Only the origin is ever shown: the rest of a URL may hold a key.
        let origin = url.origin().ascii_serialization();
        let turn_of_upstream = self.run.claim.turn / call.upstreams.len() as u64;
        let client = match self.route.client_for(url, turn_of_upstream).await {
            Ok(client) => client,
            Err(why) => return self.unreachable(&origin, why),
        };

        self.setback.fate = Fate::Unknown;
        let method = Method::from_bytes(call.method.as_bytes()).unwrap_or_default();
        let response = match self
            .request(client.request(method, url.clone()))
            .send()
            .await
        {
            Ok(response) => response,
            Err(error) if error.is_connect() => {
                return self.unreachable(&origin, error.without_url().into());
            }
            // It may have arrived, so only the job's `retries` may send it again.
            Err(error) => {
                return Tried::Ended(Ending::error(format!("{origin}: {}", web::describe(error))));
            }
        };

        let status = response.status();
        self.setback = Setback {
            fate: Fate::of_status(status.as_u16()),
            retry_after: web::retry_after(&response).max(self.setback.retry_after),
        };
        let is_async = self.run.claim.spec.options().is_async;
        if is_async && status == StatusCode::ACCEPTED {
            self.setback.fate = Fate::Going;
        }
        let answered = format!("{origin} answered {status}");
        // The run's output is now the service's to send.
        if is_async && matches!(self.setback.fate, Fate::Going | Fate::Unknown) {
            return Tried::Ended(Ending::error(answered));
        }

        let body = self.read_body(response).await;
        self.calls[index] = CallResult {
            key,
            ok: status.is_success(),
            took: started.elapsed(),
        };

        match body {
            _ if self.setback.fate == Fate::Going => Tried::Ended(Ending::error(format!(
                "{answered}, so the outcome is unknown, and the work may still be going"
            ))),
            _ if self.setback.fate == Fate::TurnedAway => Tried::Next(answered),
            _ if !status.is_success() => Tried::Ended(Ending::error(answered)),
            Err(error) if self.run.lists_items() => Tried::Ended(Ending::error(format!(
                "{answered}, and its list may be cut short: {}",
                web::describe(error)
            ))),
            // The status decides. Many servers close a connection without a word.
            _ => Tried::Ended(Ending::new(Outcome::Succeeded, None)),
        }
    }

    fn unreachable(&mut self, origin: &str, why: Unreachable) -> Tried {
        self.setback.fate = Fate::TurnedAway;
        if why.lacks_descriptors {
            self.calls.clear();
            self.run.exec.fitness.start_failed(Handicap::NoDescriptors);
            return Tried::Ended(Ending::handed_back(Handicap::NoDescriptors));
        }
        Tried::Next(format!("{origin}: {}", why.error))
    }

    async fn read_body(&mut self, mut response: Response) -> reqwest::Result<()> {
        let is_listing = self.run.lists_items() && response.status().is_success();
        while let Some(chunk) = response.chunk().await? {
            self.recorder.push(&chunk);
            if is_listing && self.listing.len() <= limits::ITEMS_BYTES {
                self.listing.extend_from_slice(&chunk);
            }
        }
        Ok(())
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
            request = request.header(name, expand(value, self.variables));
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

        if options.is_async {
            for (name, value) in self.run.report_headers() {
                request = request.header(name, value);
            }
        }

        let is_given = |wanted: &str| {
            options
                .headers
                .iter()
                .any(|(name, _)| name.eq_ignore_ascii_case(wanted))
        };
        if !is_given("idempotency-key") {
            request = request.header("Idempotency-Key", self.idempotency_key());
        }

        match options.body.as_deref().or(claim.task.payload()) {
            Some(body) => {
                let is_json = body.trim_start().starts_with(['{', '[']);
                if is_json && !is_given("content-type") {
                    request = request.header("Content-Type", "application/json");
                }
                // A payload is the caller's text, and must not be able to name the job's variables.
                if options.body.is_none() {
                    return request.body(body.to_owned());
                }
                request.body(expand(body, &self.variables_for_body(is_json)))
            }
            // Some servers refuse a POST that does not give its length.
            None if claim.spec.command.to_uppercase().starts_with('P') => {
                request.header("Content-Length", 0)
            }
            None => request,
        }
    }

    /// A parameter comes from whoever starts the run, so it must stay one value of the JSON or the form.
    fn variables_for_body(&self, is_json: bool) -> Variables {
        let options = self.run.claim.spec.options();
        let is_form = options.headers.iter().any(|(_, value)| {
            value
                .to_lowercase()
                .starts_with("application/x-www-form-urlencoded")
        });

        let mut variables = self.variables.clone();
        let declared = options.params.iter().map(|param| param.name.as_str());
        for name in declared.chain([onecron_protocol::Input::PAYLOAD]) {
            let Some(value) = variables.get_mut(name) else {
                continue;
            };
            if is_form {
                *value = form_urlencoded::byte_serialize(value.as_bytes()).collect();
            } else if is_json {
                let quoted = serde_json::Value::from(value.as_str()).to_string();
                *value = quoted[1..quoted.len() - 1].to_owned();
            }
        }
        variables
    }

    /// A quoted string of ASCII, as the IETF's draft has it.
    fn idempotency_key(&self) -> String {
        let Claim { name, task, .. } = self.run.claim;
        let ascii =
            |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
        let part = match &task.part {
            Part::Whole => String::new(),
            Part::Node(node) => format!("/{}", ascii(node)),
            part => format!("/{}", part.index()),
        };
        let number = match task.request_number(self.run.guard.token()) {
            0 => String::new(),
            number => format!("#{number}"),
        };
        format!("\"{}@{:#}{part}{number}\"", ascii(name), task.scheduled)
    }
}

/// Replaces each `${NAME}` that is set, so that a key can come from an `env-file`.
fn expand(template: &str, variables: &Variables) -> Vec<u8> {
    let mut pieces = template.split("${");
    let start = pieces.next().unwrap_or_default().to_owned();
    let text = pieces.fold(start, |text, piece| {
        match piece
            .split_once('}')
            .and_then(|(name, rest)| Some((variables.get(name)?, rest)))
        {
            Some((value, rest)) => text + value + rest,
            None => text + "${" + piece,
        }
    });
    to_bytes(&text).into_owned()
}
