//! An HTTP job with `async=true`. Its run has a lease of its own, and stays open until its service reports.

use onecron_core::{model::Outcome, request::Ending};
use onecron_protocol::{
    http_status::{Fate, Setback},
    operation::RunId,
    renewal_pause,
};

use super::LocalRun;
use crate::base::run_credential;

impl LocalRun<'_> {
    pub(super) fn id(&self) -> RunId {
        RunId {
            job: self.claim.task.job,
            token: self.guard.token(),
        }
    }

    /// What tells the service where to report, and lets it.
    pub(super) fn report_headers(&self) -> [(&'static str, String); 2] {
        let (id, address) = (self.id(), &self.exec.cluster.address);
        [
            (
                "Onecron-Report-Url",
                format!("https://{address}/v1/runs/{id}"),
            ),
            (
                "Onecron-Report-Token",
                run_credential::issue(&self.exec.config.secret, id),
            ),
        ]
    }

    /// Sends heartbeats for the service while its request is open. Resolves if the run ends meanwhile.
    pub(super) async fn keep_alive(&self) {
        let Some(silence) = self.claim.spec.options().longest_silence() else {
            return std::future::pending().await;
        };
        loop {
            tokio::time::sleep(renewal_pause(silence)).await;
            if let Ok(None) = self.exec.cluster.keep_run(self.id()).await {
                return;
            }
        }
    }

    /// Whether the service may be doing the work, so that only it can say how the run ends.
    pub(super) fn is_left_to_service(&self, ending: &Ending, setback: Setback) -> bool {
        let may_be_going = matches!(setback.fate, Fate::Unknown | Fate::Going);
        self.claim.spec.options().is_async && may_be_going && ending.outcome != Outcome::Succeeded
    }
}
