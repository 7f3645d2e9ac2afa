//! Changing what was set when the cluster formed.

use std::time::Duration;

use onecron_core::{request::Action, view::View};

use crate::{
    rig::{Rig, at},
    scheduling::run,
};

#[test]
fn a_new_zone_moves_later_firings_and_repeats_no_date() {
    // The rig starts at 08:00 UTC.
    let mut rig = Rig::new("# onecron: name=a\n0 9 * * * true\n");
    let hours_run = |rig: &mut Rig, until: i64| {
        let starts = run(rig, at(until * 3_600), Duration::ZERO);
        Vec::from_iter(
            starts
                .iter()
                .map(|(task, ..)| task.scheduled.since(at(0)).as_secs() / 3_600),
        )
    };
    assert_eq!(hours_run(&mut rig, 2), [1]);

    rig.act(Action::SetTimezone("America/New_York".into()))
        .unwrap();
    assert_eq!(hours_run(&mut rig, 40), [30]);
    assert!(
        View::new(&rig.state, rig.now)
            .audit(Duration::from_hours(48))
            .ok
    );
}
