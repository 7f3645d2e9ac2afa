use onecron_core::{Event, model::JobId, request::*};
use onecron_protocol::operation::JobDefinition;
use onecron_schedule::CronFile;

use crate::rig::{Rig, change};

/// For each line of the edited file, the line of the old one that it continues.
fn continued(before: &str, after: &str) -> Vec<Option<usize>> {
    let ids = |rig: &Rig| -> Vec<JobId> { rig.state.file("jobs").unwrap().jobs.to_vec() };
    let mut rig = Rig::new(before);
    let old = ids(&rig);
    rig.set_jobs(after);
    assert_eq!(rig.state.jobs().count(), ids(&rig).len());
    ids(&rig)
        .iter()
        .map(|id| old.iter().position(|old| old == id))
        .collect()
}

#[test]
fn an_unnamed_job_is_recognised_when_the_match_is_unambiguous() {
    assert_eq!(
        continued("@daily a\n@hourly b\n", "@hourly b\n# moved\n@daily a\n"),
        [Some(1), Some(0)]
    );
    assert_eq!(
        continued("@daily a\n@hourly b\n", "@weekly a\n@hourly c\n"),
        [Some(0), Some(1)]
    );
    assert_eq!(
        continued("@daily a\n", "# onecron: name=x\n@daily a\n"),
        [Some(0)]
    );
    assert_eq!(continued("@daily a\n", "@weekly b\n"), [None]);
    assert_eq!(
        continued("@daily a\n@daily b\n", "@daily c\n@daily d\n"),
        [None, None]
    );
}

#[test]
fn unnamed_jobs_that_are_edited_together_stay_themselves() {
    let before = "@daily curl /v1/bills\n@daily curl /v1/reports\n";
    let after = "@daily curl /v2/reports\n@daily true\n@daily curl /v2/bills\n";
    assert_eq!(continued(before, after), [Some(1), None, Some(0)]);

    let before = "0 2 * * * dump\n0 14 * * * dump\n";
    assert_eq!(
        continued(before, "5 14 * * * dump\n5 2 * * * dump\n"),
        [Some(1), Some(0)]
    );

    let many = |version| {
        String::from_iter((0..500).map(|n| format!("@daily curl /{version}/tenant/{n}\n")))
    };
    assert_eq!(
        continued(&many("v1"), &many("v2")),
        Vec::from_iter((0..500).map(Some))
    );
}

#[test]
fn a_named_job_goes_by_its_name() {
    let file = |first, second| {
        format!("# onecron: name={first}\n@daily a\n# onecron: name={second}\n@hourly b\n")
    };
    assert_eq!(
        continued(&file("x", "y"), &file("y", "x")),
        [Some(1), Some(0)]
    );
    assert_eq!(
        continued(&file("x", "y"), &file("x", "z")),
        [Some(0), Some(1)]
    );
}

#[test]
fn a_removed_job_keeps_its_lock_and_gets_it_back_with_its_name() {
    let job = "# onecron: name=job\n* * * * * * true\n";
    let mut rig = Rig::new(job);
    rig.grant(0, 1);
    rig.set_jobs("# nothing\n");
    rig.set_jobs(job);
    rig.now = crate::rig::at(2);
    assert_eq!(rig.send(1, rig.claim(2)), Reply::Refused(Refusal::Held));
}

#[test]
fn the_same_line_in_two_files_is_two_jobs_through_any_edit() {
    let mut rig = Rig::new("@daily a\n");
    for text in ["@daily a\n", "# edited\n@daily a\n", "@daily a\n@daily a\n"] {
        rig.act(Action::SetFiles(vec![change(
            "other",
            text,
            Origin::Operator,
        )]))
        .unwrap();
        assert_eq!(rig.state.jobs().count(), 1 + text.matches('@').count());
    }
}

fn put(rig: &mut Rig, job: &str, schedule: Option<&str>, options: &str) -> Vec<Event> {
    let job = job.parse().unwrap();
    let file = schedule.map(|schedule| {
        let definition = JobDefinition {
            schedule: schedule.into(),
            options: options.into(),
            command: Some("true".into()),
            ..JobDefinition::default()
        };
        CronFile::of_resource(&job, definition).unwrap()
    });
    rig.events.clear();
    rig.act(Action::SetJob {
        job,
        file,
        precondition: Precondition::None,
    })
    .unwrap();
    rig.events.clone()
}

#[test]
fn a_job_that_stands_alone_is_changed_without_a_look_at_the_others() {
    let mut rig = Rig::new("@daily other");
    for schedule in [Some("@hourly"), Some("@daily"), None] {
        let events = put(&mut rig, "one", schedule, "");
        assert!(!events.contains(&Event::Files), "{events:?}");
        assert!(
            events
                .iter()
                .any(|event| matches!(event, Event::Defined(_)))
        );
    }
    // The other jobs of a group have to know when its runs may start.
    assert!(put(&mut rig, "two", Some("@daily"), "group=db:1").contains(&Event::Files));
}
