use onecron_core::{limits, model::Outcome, request::*, view::View};

use crate::rig::{Rig, at};

#[test]
fn at_its_cap_history_keeps_failures_and_quiet_jobs() {
    let mut rig = Rig::new(
        "# onecron: name=a-noisy\n* * * * * * true\n# onecron: name=quiet shards=1\n@yearly true\n",
    );
    rig.act(Action::Run(rig.id("quiet"))).unwrap();
    rig.act(Action::Kill(rig.id("quiet"))).unwrap();
    let cap = (limits::HISTORY_BYTES / limits::RECORD_BYTES) as i64;
    for second in 1..cap + 5_000 {
        let token = rig.grant(0, second);
        rig.finish(
            0,
            token,
            if second == 1 {
                Outcome::Failed
            } else {
                Outcome::Succeeded
            },
        );
        rig.events.clear();
    }

    assert!((cap..cap + 10).contains(&(rig.state.history().len() as i64)));
    assert_eq!(
        (rig.outcomes("a-noisy")[0], rig.outcomes("quiet").len()),
        (Outcome::Failed, 1)
    );

    let mut view = View::new(&rig.state, rig.now);
    assert_eq!(
        view.why(rig.id("a-noisy"), Some(&at(2).to_string()))
            .unwrap()
            .verdict,
        "forgotten"
    );
    let audit = view.audit(limits::HISTORY_AGE);
    assert!(audit.ok && audit.unchecked.len() == 1);
    assert_eq!(
        rig.state.backfillable(rig.id("a-noisy"), &[at(2)], false),
        [],
        "what is forgotten may have run"
    );
}

#[test]
fn records_go_after_thirty_days_and_a_removed_job_with_them() {
    let mut rig = Rig::new("# onecron: name=job\n@daily true\n");
    for day in 1..=40 {
        let token = rig.grant(0, day * 86_400);
        rig.finish(0, token, Outcome::Succeeded);
    }
    assert_eq!(rig.outcomes("job").len(), 31);
    rig.set_jobs("# nothing\n");
    rig.now = at(71 * 86_400);
    rig.apply(Request::Tick);
    assert!(rig.state.history().is_empty() && rig.state.find_job("job").is_err());
}

#[test]
fn all_views_agree_on_a_run_whose_node_died() {
    let mut rig = Rig::new("# onecron: name=a\n* * * * * * true\n");
    rig.grant(0, 1);
    rig.apply(Request::Expire(rig.leases[0].0));
    let mut view = View::new(&rig.state, at(9));
    assert_eq!(
        (view.jobs()[0].unreachable, view.runs(None, 1)[0].outcome),
        (1, Outcome::Unreachable)
    );

    rig.now = at(200);
    rig.apply(Request::Tick);
    let view = View::new(&rig.state, rig.now);
    let lost = &view.runs(None, 1)[0];
    assert_eq!(
        (lost.outcome, lost.ended, view.recent("a", 1)[0].took_ms),
        (Outcome::Lost, None, None)
    );
}
