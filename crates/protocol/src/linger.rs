//! Whether the release of a dropped guard waits a moment for the next command, so that both take one commit.
//!
//! It waits only if the last such release was followed at once by a command. So a program that takes lock after lock
//! is twice as fast, and one that does not keeps nobody waiting.

use std::time::Duration;

const MOMENT: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Linger {
    /// When a guard was dropped, if nothing has been queued since.
    dropped_at: Option<Duration>,
    was_followed_at_once: bool,
}

impl Linger {
    pub fn guard_dropped(&mut self, now: Duration) {
        // Two guards in a row: the first has waited for nothing.
        if self.dropped_at.is_some() {
            self.was_followed_at_once = false;
        }
        self.dropped_at = Some(now);
    }

    pub fn command_queued(&mut self, now: Duration) {
        if let Some(dropped_at) = self.dropped_at.take() {
            self.was_followed_at_once = now <= dropped_at + MOMENT;
        }
    }

    /// How much longer to wait before what is queued is sent.
    pub fn left(&self, now: Duration) -> Duration {
        match self.dropped_at {
            Some(dropped_at) if self.was_followed_at_once => {
                (dropped_at + MOMENT).saturating_sub(now)
            }
            _ => Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_waits_only_while_the_program_comes_straight_back() {
        let (mut linger, at) = (Linger::default(), Duration::from_micros);
        linger.guard_dropped(at(0));
        assert_eq!(linger.left(at(0)), Duration::ZERO);
        linger.command_queued(at(10));

        linger.guard_dropped(at(5_000));
        assert_eq!(
            [linger.left(at(5_400)), linger.left(at(6_000))],
            [at(600), at(0)]
        );
        linger.command_queued(at(5_500));
        assert_eq!(linger.left(at(5_500)), Duration::ZERO);

        linger.guard_dropped(at(10_000));
        linger.command_queued(at(20_000));
        linger.guard_dropped(at(30_000));
        assert_eq!(linger.left(at(30_000)), Duration::ZERO);
    }
}
