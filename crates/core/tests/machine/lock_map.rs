use onecron_core::{model::*, request::*};

use crate::rig::{Rig, at};

const JOB: &str = "# onecron: name=job\n* * * * * * true\n";

fn refused(refusal: Refusal) -> Reply {
    Reply::Refused(refusal)
}

#[test]
fn a_claim_that_arrives_after_the_run_has_ended_is_refused_and_counted() {
    let mut rig = Rig::new(JOB);
    let late = rig.claim(1);
    let token = rig.grant(0, 1);
    rig.finish(0, token, Outcome::Succeeded);
    assert_eq!(rig.send(1, late), refused(Refusal::AlreadyRan));
    assert_eq!(rig.state.members()["n1"].late, 1);
}

#[test]
fn an_early_claim_is_refused_counted_and_moves_nothing() {
    let mut rig = Rig::new(JOB);
    assert_eq!(rig.send(0, rig.claim(3600)), refused(Refusal::Early));
    assert_eq!(rig.state.members()["n0"].early, 1);
    rig.grant(1, 1);
}

#[test]
fn a_claim_that_names_another_fence_or_version_is_refused() {
    let mut rig = Rig::new(JOB);
    let skips_ahead = rig.claim(3);
    let token = rig.grant(0, 1);
    rig.finish(0, token, Outcome::Succeeded);
    rig.now = at(3);
    assert_eq!(rig.send(1, skips_ahead), refused(Refusal::Outdated));

    let old_command = rig.claim(2);
    rig.set_jobs(&JOB.replace("true", "false"));
    assert_eq!(rig.send(1, old_command), refused(Refusal::Outdated));
}

#[test]
fn a_claim_that_spent_an_outage_in_flight_is_refused() {
    let mut rig = Rig::new(JOB);
    rig.now = at(3600);
    assert_eq!(rig.send(0, rig.claim(1)), refused(Refusal::Expired));
}

#[test]
fn a_held_lock_makes_a_firing_wait_behind_the_fence() {
    let mut rig = Rig::new(JOB);
    let first = rig.grant(0, 1);
    rig.now = at(2);
    assert_eq!(rig.send(1, rig.claim(2)), refused(Refusal::Held));
    rig.finish(0, first, Outcome::Succeeded);
    assert!(rig.grant(1, 2) > first);
}

#[test]
fn a_wall_clock_time_is_not_granted_twice_under_two_offsets() {
    let mut rig = Rig::new(JOB);
    for second in [1, 3601] {
        rig.now = at(second);
        let Command::Fire {
            firing,
            due,
            terms,
            wait,
            ..
        } = rig.claim(second)
        else {
            panic!()
        };

        if let Reply::Granted(grant) = rig.send(
            0,
            Command::Fire {
                firing,
                wall: Some(42),
                due,
                terms,
                wait,
            },
        ) {
            rig.finish(0, grant.token, Outcome::Succeeded);
        }
    }
    assert_eq!(rig.outcomes("job"), [Outcome::Succeeded, Outcome::Skipped]);
}

#[test]
fn a_repeated_batch_gets_the_same_answer_while_its_token_holds() {
    let mut rig = Rig::new(JOB);
    rig.now = at(1);
    let batch = rig.batch(0, vec![rig.claim(1)]);
    let answer = rig.replies(batch.clone());
    assert!(matches!(answer[..], [Reply::Granted(_)]));
    assert_eq!(rig.replies(batch.clone()), answer);
    rig.act(Action::Release {
        job: rig.id("job"),
        force: true,
    })
    .unwrap();
    assert_eq!(rig.replies(batch), [refused(Refusal::Revoked)]);
}

#[test]
fn a_repeated_operation_is_applied_once() {
    let mut rig = Rig::new("# onecron: name=job overlap=allow\n@daily true\n");
    let run = Request::Operate(SignedAction {
        input: None,
        id: 999,
        by: "me".into(),
        action: Action::Run(rig.id("job")),
    });
    assert_eq!(rig.apply(run.clone()), rig.apply(run));
    assert_eq!(rig.state.job(rig.id("job")).unwrap().queue.len(), 1);
}

#[test]
fn an_unreachable_run_keeps_its_lock_until_stop_by_and_a_late_result_replaces_lost() {
    let mut rig = Rig::new(JOB);
    let token = rig.grant(0, 1);
    rig.now = at(20);
    rig.apply(Request::Expire(rig.leases[0].0));
    assert_eq!(rig.send(1, rig.claim(2)), refused(Refusal::Held));
    assert_eq!(rig.state.next_lapse(), Some(at(101)));

    rig.now = at(101);
    rig.apply(Request::Tick);
    assert_eq!(rig.outcomes("job"), [Outcome::Lost]);
    assert!(
        matches!(rig.open(0, 1, 1, &[token]), Response::Opened { kept, .. } if kept.is_empty())
    );
    rig.finish(0, token, Outcome::Succeeded);
    assert_eq!(rig.outcomes("job"), [Outcome::Succeeded]);
}

#[test]
fn a_delayed_open_of_an_earlier_process_frees_no_lock() {
    let mut rig = Rig::new(JOB);
    rig.open(0, 2, 0, &[]);
    let token = rig.grant(0, 1);
    assert_eq!(rig.open(0, 1, 5, &[]), Response::LeaseEnded);
    assert!(rig.state.runs().contains_key(&token));
}

#[test]
fn a_replacement_that_restarts_does_not_free_the_old_machines_lock() {
    let mut rig = Rig::new("* * * * * * true\n");
    let token = rig.grant(0, 1);
    rig.apply(Request::Expire(rig.leases[0].0));

    rig.stores[0] = 77;
    rig.open(0, 1, 0, &[]);
    rig.open(0, 2, 0, &[]);
    assert!(rig.state.runs().contains_key(&token));
}
