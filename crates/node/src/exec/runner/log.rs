//! With `--log-output`, copies what a run prints to the node's log, line by line.

use std::{path::PathBuf, time::Duration};

use futures_util::future::join_all;
use onecron_core::{
    model::{Part, Token},
    scheduler::Claim,
};
use onecron_schedule::JobType;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::exec::{
    Executor,
    output::{Stream, read_piece},
};

/// A longer line is logged in pieces.
const LINE_BYTES: usize = 16 << 10;

const PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn copy_output(
    exec: &Executor,
    claim: &Claim,
    token: Token,
    ended: &CancellationToken,
) {
    if !exec.config.log_output {
        return;
    }
    let (run, output) = (
        Logged {
            exec,
            claim,
            token,
            ended,
        },
        exec.outputs.path(token),
    );

    if claim.spec.options().kind == JobType::Http && !matches!(claim.task.part, Part::Item { .. }) {
        return run.follow(output, "body").await;
    }
    let copy = async |stream: Stream| {
        run.follow(stream.beside(&output), stream.name()).await;
        drop(tokio::fs::remove_file(stream.beside(&output)).await);
    };
    join_all(Stream::BOTH.map(&copy)).await;
}

struct Logged<'a> {
    exec: &'a Executor,
    claim: &'a Claim,
    token: Token,
    ended: &'a CancellationToken,
}

impl Logged<'_> {
    async fn follow(&self, file: PathBuf, stream: &str) {
        let (mut offset, mut partial, mut has_more) = (0, Vec::new(), true);
        while has_more {
            let is_over = self.ended.run_until_cancelled(sleep(PAUSE)).await.is_none();
            let piece = read_piece(file.clone(), offset).await;
            has_more = !is_over || piece.as_ref().is_some_and(|piece| !piece.is_last);

            let piece = piece.unwrap_or_default();
            if piece.dropped > 0 {
                tracing::warn!(
                    job = &*self.claim.name,
                    token = self.token.0,
                    stream,
                    bytes = piece.dropped,
                    "output came too fast to be logged"
                );
            }
            offset += piece.dropped + piece.bytes.len() as u64;
            partial.extend(piece.bytes);

            let whole_lines = partial
                .iter()
                .rposition(|byte| *byte == b'\n')
                .map_or(0, |last| last + 1);
            let may_go_on = has_more && partial.len() - whole_lines < LINE_BYTES;
            let rest = partial.split_off(if may_go_on {
                whole_lines
            } else {
                partial.len()
            });
            for line in String::from_utf8_lossy(&std::mem::replace(&mut partial, rest)).lines() {
                self.log(stream, line);
            }
        }
    }

    fn log(&self, stream: &str, line: &str) {
        let Claim { name, task, .. } = self.claim;
        tracing::info!(
            job = &**name,
            scheduled = %format_args!("{:#}", task.scheduled),
            node = &*self.exec.config.name,
            attempt = task.attempt,
            part = (task.part != Part::Whole).then(|| task.part.to_string()),
            token = self.token.0,
            stream,
            line,
            "output"
        );
    }
}
