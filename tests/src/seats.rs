//! How tests share the machine.
//!
//! A few clusters run side by side. A test that loads the machine, or judges timing, has it to itself. Those wait
//! until no other test wants it, since each would otherwise stop all the rest until the slowest had ended.

use std::{
    collections::HashMap,
    sync::{Condvar, LazyLock, Mutex},
    thread::{self, ThreadId},
};

const SIDE_BY_SIDE: usize = 5;

#[derive(Default)]
struct Machine {
    /// The tests that have a seat, each with how many clusters it has.
    seated: HashMap<ThreadId, usize>,
    is_reserved: bool,
    waiting_to_share: usize,
}

static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(Mutex::default);
static CHANGED: Condvar = Condvar::new();

pub(crate) struct Seat(ThreadId);

impl Seat {
    pub(crate) fn take(alone: bool) -> Self {
        let test = thread::current().id();
        let must_wait = |machine: &mut Machine| {
            if machine.seated.contains_key(&test) {
                false
            } else if alone {
                !machine.seated.is_empty() || machine.waiting_to_share > 0
            } else {
                machine.is_reserved || machine.seated.len() >= SIDE_BY_SIDE
            }
        };

        let mut machine = MACHINE.lock().unwrap();
        machine.waiting_to_share += usize::from(!alone);
        machine = CHANGED.wait_while(machine, must_wait).unwrap();
        machine.waiting_to_share -= usize::from(!alone);
        machine.is_reserved |= alone;
        *machine.seated.entry(test).or_default() += 1;
        Self(test)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut machine = MACHINE.lock().unwrap();
        machine
            .seated
            .entry(self.0)
            .and_modify(|clusters| *clusters -= 1);
        machine.seated.retain(|_, clusters| *clusters > 0);
        machine.is_reserved &= !machine.seated.is_empty();
        CHANGED.notify_all();
    }
}
