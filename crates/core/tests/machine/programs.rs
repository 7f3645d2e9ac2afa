//! Whom a program belongs to.

use std::{sync::Arc, time::Duration};

use onecron_core::{model::*, request::*};
use onecron_protocol::operation::ProgramJob;
use onecron_schedule::CronFile;

use crate::rig::Rig;

#[test]
fn a_process_that_came_before_the_owner_gets_none_of_its_jobs_and_no_new_lease() {
    let mut rig = Rig::new("");
    let [owner, stranger] = [1, 2].map(|n| {
        let (name, scopes) = (format!("t{n}"), [Scope::Lock].into());
        rig.act(Action::CreateToken {
            name,
            scopes,
            digest: [n; 32],
            authority: None,
            team: None,
            lifetime: None,
        })
        .unwrap();
        Some(rig.state.api_token(&[n; 32]).unwrap().id)
    });

    let job = ProgramJob {
        name: "j".into(),
        schedule: "@daily".into(),
        options: "".into(),
        timezone: "".into(),
    };
    let file = CronFile::of_program("p", &[job]).unwrap();

    let open = |rig: &mut Rig, lease| {
        let applicant = Applicant::Program {
            name: "app:p/stranger".parse().unwrap(),
            epoch: Epoch {
                lease,
                ..Epoch::default()
            },
            profile: Profile::default(),
            serves: Arc::new(file.plan().serves()),
        };
        rig.apply(Request::Open(Open {
            owner: stranger,
            ..Open::new(applicant, Duration::from_secs(10))
        }))
    };

    let register = |rig: &mut Rig, token| {
        let change = FileChange {
            name: file.name.clone(),
            file: Some(file.clone()),
            origin: Origin::Program { token },
        };
        rig.act(Action::SetFiles(vec![change]))
    };

    assert!(matches!(open(&mut rig, 0), Response::Opened { .. }));
    register(&mut rig, owner).unwrap();

    assert!(!rig.state.members()["app:p/stranger"].knows(&file.job(0).unwrap()));
    assert!(matches!(open(&mut rig, 1), Response::Rejected(_)));
    assert!(register(&mut rig, stranger).is_err());
}

#[test]
fn a_rollback_among_replicas_whose_token_was_revoked_comes_to_an_end() {
    let mut rig = Rig::new("");
    let scopes = [Scope::Lock].into();
    rig.act(Action::CreateToken {
        name: "t".into(),
        scopes,
        digest: [1; 32],
        authority: None,
        team: None,
        lifetime: None,
    })
    .unwrap();
    let owner = Some(rig.state.api_token(&[1; 32]).unwrap().id);

    let mut start = |name: &str, schedule: &str| {
        let job = ProgramJob {
            name: "j".into(),
            schedule: schedule.into(),
            options: "".into(),
            timezone: "".into(),
        };
        let file = CronFile::of_program("p", &[job]).unwrap();
        let applicant = Applicant::Program {
            name: name.parse().unwrap(),
            epoch: Epoch::default(),
            profile: Profile::default(),
            serves: file.plan().serves().into(),
        };
        let Response::Opened { lease, .. } = rig.apply(Request::Open(Open {
            owner,
            ..Open::new(applicant, Duration::from_secs(10))
        })) else {
            panic!()
        };
        let change = FileChange {
            name: file.name.clone(),
            file: Some(file),
            origin: Origin::Program { token: owner },
        };
        rig.act(Action::SetFiles(vec![change])).unwrap();
        lease
    };
    start("app:p/a1", "@daily");
    start("app:p/a2", "@daily");
    let newest = start("app:p/b1", "@hourly");

    rig.act(Action::RevokeToken("t".into())).unwrap();
    rig.apply(Request::Expire(newest));
    assert_eq!(&*rig.state.jobs().next().unwrap().2.schedule, "@daily");
}
