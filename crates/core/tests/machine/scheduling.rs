//! Three schedulers on one state, on a virtual clock.

use std::{collections::BTreeMap, time::Duration};

use onecron_core::{
    Time,
    model::*,
    request::*,
    scheduler::{Host, Scheduler},
    view::View,
};

use crate::rig::{Rig, at};

/// The runs that are going: node, job, start, end and outcome.
#[derive(Default)]
pub struct Machines(BTreeMap<Token, (usize, JobId, Time, Time, Outcome)>);

impl Host for Machines {
    fn cannot_run(&self, _: &onecron_schedule::JobSpec) -> Option<String> {
        None
    }

    fn going_since(&self, token: Token) -> Option<Time> {
        self.0.get(&token).map(|run| run.2)
    }
}

/// Runs the cluster until a time, with every run taking `takes`. Returns each start: task, node and time.
pub fn run(rig: &mut Rig, until: Time, takes: Duration) -> Vec<(Task, usize, Time)> {
    run_with(rig, until, |_, _| (takes, Outcome::Succeeded))
}

/// The same, where `fate` says how long a task takes on a node, and how it ends.
pub fn run_with(
    rig: &mut Rig,
    until: Time,
    fate: impl Fn(&Task, usize) -> (Duration, Outcome),
) -> Vec<(Task, usize, Time)> {
    let mut schedulers = [0, 1, 2].map(|node| Scheduler::new(format!("n{node}").parse().unwrap()));
    let (mut machines, mut starts) = (Machines::default(), Vec::new());
    rig.events = vec![onecron_core::Event::Reset];
    while rig.now < until {
        for (_, run) in machines
            .0
            .iter_mut()
            .filter(|(token, _)| rig.state.is_revoked(**token))
        {
            run.3 = rig.now;
        }

        for (token, (node, job, from, to, outcome)) in machines
            .0
            .extract_if(.., |_, run| run.3 <= rig.now)
            .collect::<Vec<_>>()
        {
            let ending = Box::new(Ending {
                going: Some((from, to)),
                ..Ending::new(outcome, None)
            });
            rig.send(node, Command::Finish { job, token, ending });
        }

        for event in std::mem::take(&mut rig.events) {
            schedulers
                .iter_mut()
                .for_each(|scheduler| scheduler.notice(&rig.state, &event));
        }
        // All look at the same state before any of them is answered, as on a network.
        let orders = schedulers
            .each_mut()
            .map(|scheduler| scheduler.poll(&rig.state, rig.now, &machines));
        let busy = orders.iter().any(|orders| !orders.is_empty());
        for (node, order) in orders
            .into_iter()
            .enumerate()
            .flat_map(|(node, orders)| orders.into_iter().map(move |order| (node, order)))
        {
            let reply = rig.send(node, order.command);
            schedulers[node].answered(
                order.key,
                rig.state.revision(),
                matches!(reply, Reply::Refused(_)),
                rig.now,
            );
            if let (Reply::Granted(grant), Some(claim)) = (reply, order.claim) {
                let (takes, outcome) = fate(&claim.task, node);
                machines.0.insert(
                    grant.token,
                    (node, claim.task.job, rig.now, rig.now + takes, outcome),
                );
                starts.push((claim.task, node, rig.now));
            }
        }

        let next = schedulers
            .iter()
            .map(Scheduler::next_wake)
            .chain(machines.0.values().map(|run| run.3))
            .min()
            .unwrap();
        rig.now =
            if busy { rig.now } else { next.min(until) }.max(rig.now + Duration::from_millis(1));
    }
    starts
}

const QUICK: Duration = Duration::from_millis(5);

#[test]
fn a_healthy_cluster_makes_one_claim_per_firing_and_shares_any_period_evenly() {
    // Interleaved so that turns dealt in line order would put each schedule's jobs on one node.
    let jobs: String = (0..90)
        .map(|n| format!("@every {}s job{n}\n", [3, 6, 9][n % 3]))
        .collect();
    let mut rig = Rig::new(&jobs);
    let starts = run(&mut rig, at(54) + QUICK, QUICK);
    assert_eq!(starts.len(), 30 * (18 + 9 + 6));
    assert_eq!(
        rig.state
            .members()
            .values()
            .map(|member| member.claims)
            .sum::<u64>(),
        starts.len() as u64
    );
    let even = |key: &dyn Fn(&Task) -> i64| {
        let mut counts: BTreeMap<_, [u32; 3]> = BTreeMap::new();
        starts
            .iter()
            .for_each(|(task, node, _)| counts.entry(key(task)).or_default()[*node] += 1);
        counts.values().all(|[a, b, c]| a == b && b == c)
    };
    assert!(even(&|task| task.job.0 as i64) && even(&|task| task.scheduled.secs()));
}

#[test]
fn idle_jobs_cost_nothing_between_firings() {
    let rig = Rig::new(
        &(0..1_000)
            .map(|n| format!("@daily job{n}\n"))
            .collect::<String>(),
    );
    let mut scheduler = Scheduler::new("n0".parse().unwrap());
    rig.events
        .iter()
        .for_each(|event| scheduler.notice(&rig.state, event));
    assert!(
        scheduler
            .poll(&rig.state, rig.now, &Machines::default())
            .is_empty()
    );
    assert_eq!(scheduler.next_wake(), at(16 * 3600));
}

#[test]
fn a_slow_job_with_a_backlog_gets_back_on_time() {
    let mut rig = Rig::new("# onecron: name=job\n* * * * * * true\n");
    rig.now = at(10) + QUICK;
    let starts = run(&mut rig, at(100), Duration::from_millis(2_500));
    assert!(
        starts[..10]
            .iter()
            .map(|(task, ..)| task.scheduled)
            .eq((1..=10).map(at)),
        "what was due before it ran is not skipped"
    );
    let (last, _, started) = starts.last().unwrap();
    assert!(started.since(last.scheduled) < Duration::from_millis(10));
    assert!(!rig.outcomes("job").contains(&Outcome::Missed));
    assert!(
        View::new(&rig.state, rig.now)
            .audit(Duration::from_secs(100))
            .ok
    );
}

#[test]
fn a_group_serves_its_jobs_in_order_with_few_wasted_claims() {
    let mut rig = Rig::new(
        &(1..=40)
            .map(|n| format!("# onecron: group=g:2\n{n} 0 8 * * * job{n}\n"))
            .collect::<String>(),
    );
    let starts = run(&mut rig, at(300), Duration::from_secs(10));
    assert!(
        starts
            .iter()
            .map(|(task, ..)| task.scheduled)
            .eq((1..=40).map(at))
    );
    assert!(
        starts
            .windows(3)
            .all(|three| three[2].2.since(three[0].2) >= Duration::from_secs(10))
    );
    assert!(
        rig.state.revision() < 140,
        "{} requests",
        rig.state.revision()
    );
}

#[test]
fn a_backfill_never_costs_a_scheduled_firing() {
    let mut rig = Rig::new("# onecron: name=job\n@every 10s true\n");
    let firings = (1..=20).map(|n| at(-10 * n)).collect();
    rig.act(Action::Backfill {
        job: rig.id("job"),
        firings,
        force: false,
    })
    .unwrap();
    let starts = run(&mut rig, at(205), Duration::from_secs(4));
    assert_eq!(starts.len(), 40);
    assert!(!rig.outcomes("job").contains(&Outcome::Skipped));
}

#[test]
fn a_job_with_no_node_is_missed_for_that_reason_in_one_record() {
    let mut rig = Rig::new("# onecron: name=job tags=gpu\n* * * * * * true\n");
    assert_eq!(run(&mut rig, at(300), QUICK), []);
    let records = rig
        .state
        .history()
        .between(rig.id("job"), Time::MIN..=Time::MAX);
    assert_eq!(records.len(), 1);
    assert_eq!(
        records[0].reason.as_ref().unwrap().to_string(),
        "no eligible node: no node has the tag gpu"
    );
}

#[test]
fn a_job_that_replaces_its_runs_gets_back_on_time_although_none_ever_ends() {
    let mut rig = Rig::new("# onecron: name=job overlap=replace\n@every 3s true\n");
    rig.now = at(20);
    let starts = run(&mut rig, at(40), Duration::from_secs(3_600));
    assert!(
        starts
            .iter()
            .map(|(task, ..)| task.scheduled)
            .eq((1..=13).map(|n| at(3 * n)))
    );
    assert!(starts[12].2.since(at(39)) < Duration::from_millis(10));
}

#[test]
fn a_run_that_is_slow_to_start_is_still_replaced() {
    let mut rig = Rig::new("# onecron: name=job overlap=replace\n* * * * * * true\n");
    let token = rig.grant(0, 1);
    let mut scheduler = Scheduler::new("n0".parse().unwrap());
    scheduler.notice(&rig.state, &onecron_core::Event::Reset);
    let mut machines = Machines::default();
    assert!(scheduler.poll(&rig.state, at(2), &machines).is_empty());

    // No event tells of the start.
    machines.0.insert(
        token,
        (0, rig.id("job"), at(2), Time::MAX, Outcome::Succeeded),
    );
    let orders = scheduler.poll(&rig.state, at(3), &machines);
    let commands = Vec::from_iter(orders.into_iter().map(|order| order.command));
    assert!(
        matches!(commands[..], [Command::Replace { .. }]),
        "{commands:?}"
    );
}

#[test]
fn a_burst_beyond_the_window_is_claimed_once_and_oldest_first() {
    let mut rig = Rig::new(
        &(0..6_000)
            .map(|n| format!("* * * * * * job{n}\n"))
            .collect::<String>(),
    );
    rig.now = at(3);
    let starts = run(&mut rig, at(4), Duration::ZERO);
    assert_eq!(starts.len(), 18_000);
    assert_eq!(
        rig.state
            .members()
            .values()
            .map(|member| member.claims)
            .sum::<u64>(),
        18_000
    );
    assert!(
        starts[..5_000]
            .iter()
            .all(|(task, ..)| task.scheduled == at(1))
    );
}

#[test]
fn a_job_with_a_backlog_does_not_keep_its_group_to_itself() {
    let jobs = "# onecron defaults: group=g:1\n# onecron: name=a overlap=queue\n@daily true\n# onecron: name=b\n@daily true\n";
    let mut rig = Rig::new(jobs);
    for job in ["a", "a", "b", "a", "a", "a"] {
        rig.now = rig.now + Duration::from_millis(1);
        rig.act(Action::Run(rig.id(job))).unwrap();
    }

    let starts = run(&mut rig, at(20), Duration::from_secs(1));
    let place = starts.iter().position(|(task, ..)| task.job == rig.id("b"));
    assert!(starts.len() == 6 && place <= Some(2), "{starts:#?}");
}

#[test]
fn a_one_off_that_is_moved_into_the_past_is_missed() {
    // The rig starts at 08:00 on this day.
    let one_off = |hour| format!("# onecron: name=a\n0 0 {hour} 15 1 ? 2027 true\n");
    let mut rig = Rig::new(&one_off(12));
    rig.now = at(3_601);
    rig.set_jobs(&one_off(9));

    assert!(run(&mut rig, at(5 * 3_600), Duration::ZERO).is_empty());
    assert_eq!(rig.outcomes("a"), [Outcome::Missed]);
}

#[test]
fn a_holiday_that_is_added_or_removed_counts_from_then_on() {
    // The rig starts on 2027-01-15.
    let jobs = |holiday| {
        format!("# onecron calendar: c {holiday}\n# onecron: name=a holidays=c\n* * * * * * true\n")
    };
    let mut rig = Rig::new(&jobs("2027-01-16"));
    let mut runs = run(&mut rig, at(10), Duration::ZERO).len();
    rig.set_jobs(&jobs("2027-01-15"));
    runs += run(&mut rig, at(100), Duration::ZERO).len();
    rig.set_jobs(&jobs("2027-01-16"));
    runs += run(&mut rig, at(110), Duration::ZERO).len();

    assert_eq!(runs, 19);
    assert_eq!(
        rig.outcomes("a")
            .iter()
            .filter(|outcome| **outcome == Outcome::Skipped)
            .count(),
        1
    );
    assert!(
        View::new(&rig.state, rig.now)
            .audit(Duration::from_hours(1))
            .ok
    );
}

#[test]
fn a_change_of_holidays_or_of_the_clusters_zone_keeps_the_time_that_a_tilde_has() {
    let jobs = |holiday, command| {
        format!("# onecron calendar: c {holiday}\n# onecron: holidays=c\n~ ~ * * * {command}\n")
    };
    let next = |rig: &Rig| View::new(&rig.state, rig.now).jobs()[0].next;
    let mut rig = Rig::new(&jobs("2027-06-01", "one"));
    let before = next(&rig);

    rig.set_jobs(&jobs("2027-06-01", "another"));
    rig.set_jobs(&jobs("2027-06-02", "another"));
    rig.act(Action::SetTimezone("Etc/GMT".into())).unwrap();
    assert_eq!(next(&rig), before);
}

#[test]
fn a_firing_on_a_holiday_supersedes_none_after_an_outage() {
    let mut rig = Rig::new(
        "# onecron calendar: c 2027-01-17\n# onecron: name=a holidays=c deadline=7d\n0 9 * * * true\n",
    );
    rig.now = at(52 * 3_600);
    run(&mut rig, at(53 * 3_600), Duration::ZERO);
    assert_eq!(
        rig.outcomes("a"),
        [Outcome::Missed, Outcome::Succeeded, Outcome::Skipped]
    );
}

/// Counts the claims that a scheduler works out.
#[derive(Default)]
struct Counting(std::cell::Cell<usize>);

impl Host for Counting {
    fn cannot_run(&self, _: &onecron_schedule::JobSpec) -> Option<String> {
        self.0.update(|count| count + 1);
        None
    }

    fn going_since(&self, _: Token) -> Option<Time> {
        None
    }
}

/// The result of a run that lists so many items.
fn listing(rig: &mut Rig, items: usize) -> Request {
    let token = rig.grant(0, 3_600);
    let ending = Box::new(Ending {
        items: (0..items).map(|item| item.to_string().into()).collect(),
        ..Ending::new(Outcome::Succeeded, None)
    });
    let job = rig.id("list");
    rig.batch(0, vec![Command::Finish { job, token, ending }])
}

const LIST: &str = "# onecron: name=list each=work\n@hourly list";

#[test]
fn a_hundred_thousand_items_are_planned_only_as_slots_come_free() {
    let mut rig = Rig::new(LIST);
    let listing = listing(&mut rig, 100_000);
    // A node applies such a request off its thread, or it would miss its heartbeats.
    assert!(rig.state.effort(&listing) > 1 << 20);
    rig.apply(listing);
    rig.set_jobs(&format!("{LIST}\n@daily another"));

    let (mut scheduler, host) = (Scheduler::new("n0".parse().unwrap()), Counting::default());
    for event in &rig.events {
        scheduler.notice(&rig.state, event);
    }
    let mut claims = 0;
    while claims == 0 || scheduler.next_wake() <= rig.now {
        claims += scheduler.poll(&rig.state, rig.now, &host).len();
    }
    assert_eq!(claims, 256);
    assert!(host.0.get() < 2_000, "{} were planned", host.0.get());
}

#[test]
fn items_that_are_planned_late_all_run_once_and_on_their_own_nodes() {
    let mut rig = Rig::new(LIST);
    let listing = listing(&mut rig, 6_000);
    rig.apply(listing);

    let starts = run(&mut rig, at(3_660), Duration::from_secs(1));
    let mut items = Vec::from_iter(starts.iter().map(|(task, ..)| task.part.index()));
    items.sort_unstable();
    assert_eq!(items, Vec::from_iter(0..6_000));
    let on_first_node = starts.iter().filter(|(_, node, _)| *node == 0).count();
    assert!((1_900..2_100).contains(&on_first_node), "{on_first_node}");
}
