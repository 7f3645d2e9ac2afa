//! A place in a lock's queue.

use onecron_core::request::{Command, Refusal};
use tokio::sync::oneshot;

use super::Session;
use crate::Guard;

pub(super) type Turn = Result<Guard, Refusal>;

/// Dropping it leaves the queue. A grant that crosses that finds nobody waiting, and so is released.
pub(crate) struct Ticket {
    session: Session,
    turn: oneshot::Receiver<Turn>,
    pub(crate) number: u64,
    /// Whether the cluster may have it in a queue.
    pub(crate) queued: bool,
}

impl Session {
    pub(crate) fn ticket(&self) -> Ticket {
        let (sender, turn) = oneshot::channel();
        let (last, waiting) = &mut *self.shared.tickets.lock();
        *last += 1;
        waiting.insert(*last, sender);
        Ticket { session: self.clone(), turn, number: *last, queued: true }
    }
}

impl Ticket {
    /// `None` if the lease ended first.
    pub(crate) async fn turn(&mut self) -> Option<Turn> {
        let turn = (&mut self.turn).await.ok()?;
        self.queued = false;
        Some(turn)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.session.shared.tickets.lock().1.remove(&self.number);
        if self.queued {
            drop(self.session.send(Command::Withdraw(self.number)));
        }
    }
}
