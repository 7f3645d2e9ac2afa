//! This node's copy of the state, for everything that reads it.

use std::sync::Arc;

use onecron_core::{Event, State};
use parking_lot::Mutex;
use tokio::sync::watch;

/// Events that may wait for the scheduler. Past this it looks at everything anew.
const EVENTS: usize = 1 << 20;

#[derive(Default)]
pub struct Replica {
    state: watch::Sender<Arc<State>>,
    events: Mutex<Vec<Event>>,
}

impl Replica {
    pub fn publish(&self, state: &State, mut new: Vec<Event>) {
        let mut events = self.events.lock();
        events.append(&mut new);
        if events.len() > EVENTS {
            *events = vec![Event::Reset];
        }
        let old = self.state.send_replace(Arc::new(state.clone()));
        drop((events, old));
    }

    pub fn state(&self) -> Arc<State> {
        self.state.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<State>> {
        self.state.subscribe()
    }

    /// The state, and the events that led to it since the last call.
    pub fn drain(&self) -> (Arc<State>, Vec<Event>) {
        let mut events = self.events.lock();
        (self.state(), std::mem::take(&mut events))
    }

    /// The first state for which a condition holds.
    pub async fn when(&self, condition: impl Fn(&State) -> bool) -> Arc<State> {
        let found = self.subscribe().wait_for(|state| condition(state)).await.map(|state| state.clone());
        found.unwrap_or_else(|_| self.state())
    }
}
