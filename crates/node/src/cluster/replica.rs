//! This node's copy of the state, for everything that reads it.

use std::{collections::HashMap, sync::Arc};

use onecron_core::{
    Event, State,
    model::{LeaseId, News},
};
use parking_lot::Mutex;
use tokio::sync::{
    broadcast::{self, error::TryRecvError},
    oneshot, watch,
};

use crate::cluster::digests::Digests;

/// Updates that may wait for a slow reader. Past this it is told to look at everything anew.
const UPDATES: usize = 4_096;

/// The events of one update.
pub type Events = Arc<Vec<Event>>;

pub struct Replica {
    pub digests: Digests,
    pub known_firings: Arc<onecron_core::KnownFirings>,
    state: watch::Sender<Arc<State>>,
    events: broadcast::Sender<Events>,
    /// Those who wait for a lease's news. Waking only them keeps a thousand idle clients free.
    listeners: Mutex<HashMap<LeaseId, oneshot::Sender<()>>>,
}

impl Default for Replica {
    fn default() -> Self {
        Self {
            digests: Digests::default(),
            known_firings: Arc::default(),
            state: watch::Sender::default(),
            events: broadcast::Sender::new(UPDATES),
            listeners: Mutex::default(),
        }
    }
}

impl Replica {
    /// The state goes first, so that whoever sees an event finds its effect.
    pub fn publish(&self, state: &State, events: Vec<Event>) {
        let old = self.state.send_replace(Arc::new(state.clone()));
        for event in &events {
            match event {
                Event::News(lease) => drop(self.listeners.lock().remove(lease)),
                Event::Reset => self.listeners.lock().clear(),
                _ => {}
            }
        }
        drop((self.events.send(events.into()), old));
    }

    pub fn state(&self) -> Arc<State> {
        self.state.borrow().clone()
    }

    /// The events from now on.
    pub fn feed(&self) -> Feed {
        Feed {
            updates: self.events.subscribe(),
            arrived: Vec::new(),
        }
    }

    /// The first state for which a condition holds.
    pub async fn when(&self, condition: impl Fn(&State) -> bool) -> Arc<State> {
        let found = self
            .state
            .subscribe()
            .wait_for(|state| condition(state))
            .await
            .map(|state| state.clone());
        found.unwrap_or_else(|_| self.state())
    }

    /// A lease's news after a serial number. Waits for some, for the lease's end, or for another listener.
    pub async fn news(&self, lease: LeaseId, after: u64) -> Vec<(u64, News)> {
        let (listener, woken) = oneshot::channel();
        self.listeners.lock().insert(lease, listener);
        let read = || {
            Vec::from_iter(
                self.state()
                    .news(lease, after)
                    .map(|(serial, news)| (serial, news.clone())),
            )
        };
        if !self.state().leases().contains_key(&lease) {
            self.listeners.lock().remove(&lease);
        } else if read().is_empty() {
            drop(woken.await);
        }
        read()
    }
}

pub struct Feed {
    updates: broadcast::Receiver<Events>,
    arrived: Vec<Events>,
}

impl Feed {
    /// Waits until there is something to drain. Cancelling it loses nothing.
    pub async fn changed(&mut self) {
        if self.arrived.is_empty() {
            let update = self.updates.recv().await;
            self.arrived
                .push(update.unwrap_or_else(|_| vec![Event::Reset].into()));
        }
    }

    pub fn drain(&mut self) -> Vec<Events> {
        loop {
            match self.updates.try_recv() {
                Ok(events) => self.arrived.push(events),
                Err(TryRecvError::Lagged(_)) => self.arrived.push(vec![Event::Reset].into()),
                Err(_) => return std::mem::take(&mut self.arrived),
            }
        }
    }
}
