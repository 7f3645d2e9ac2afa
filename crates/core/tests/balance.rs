//! Properties of the placement rules and filters.

use std::time::Duration;

use onecron_core::{Time, balance::*};
use onecron_schedule::Placement;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

fn order(rule: &dyn Rule, choice: &Choice, candidates: &[Candidate]) -> Vec<String> {
    rank(rule, choice, candidates)
        .order
        .iter()
        .map(|candidate| candidate.name.to_owned())
        .collect()
}

fn firsts(rule: &dyn Rule, turns: u64, candidates: &[Candidate]) -> String {
    (0..turns)
        .map(|turn| {
            order(
                rule,
                &Choice {
                    turn,
                    ..Choice::default()
                },
                candidates,
            )
            .remove(0)
        })
        .collect()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 32, failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_fourth_node_takes_a_quarter_of_the_keys_and_moves_no_other(names in prop::collection::btree_set("[a-z]{1,8}[0-9]", 4)) {
        let nodes: Vec<_> = names.iter().map(|name| Candidate::new(name)).collect();
        let mut moved = 0;
        for key in (0..3_000).map(|n| format!("job-{n}")) {
            let [before, after] = [&nodes[..3], &nodes].map(|nodes| order(&Hash(None), &Choice { key: &key, ..Choice::default() }, nodes).remove(0));
            prop_assert!(after == before || after == nodes[3].name);
            moved += usize::from(after != before);
        }
        prop_assert!((600..=900).contains(&moved), "{moved} of 3000 moved");
    }

    #[test]
    fn every_rule_gives_every_node_the_same_order(
        nodes in prop::collection::btree_map("n[0-9]", (1..9_u32, 0..4_u32, 0..200_u16, prop::option::of(1..900_u64), any::<[bool; 3]>()), 1..9),
        turn: u64,
        seed: u64,
    ) {
        let mut candidates: Vec<_> = nodes.iter().map(|(name, &(weight, running, load, latency, [sidelined, up, zone]))| {
            let (latency, zone) = (latency.map(Duration::from_millis), Some(if zone { "a" } else { "b" }));
            Candidate { name, zone, weight, running, capacity: 3, load, latency, sidelined, up }
        }).collect();
        use Placement::*;
        for rule in [RoundRobin, Random, Weighted, ResponseTime, LeastBusy, Hash(None), Prefer(vec!["n7".into(), "n2".into()])] {
            let choice = Choice { key: "job", turn, seed, zone: Some("a") };
            let first = order(&rule, &choice, &candidates);
            candidates.reverse();
            candidates.rotate_left(turn as usize % nodes.len());
            prop_assert_eq!(&order(&rule, &choice, &candidates), &first);
            prop_assert!(candidates.iter().all(|node| first.iter().filter(|name| *name == node.name).count() == usize::from(node.up)));
        }
    }
}

#[test]
fn weighted_is_smooth() {
    let nodes = [("a", 1), ("b", 2), ("c", 3)].map(|(name, weight)| Candidate {
        weight,
        ..Candidate::new(name)
    });
    assert_eq!(firsts(&Weighted, 12, &nodes), "cbacbc".repeat(2));
}

#[test]
fn response_time_gives_a_slow_node_little_but_not_nothing() {
    let timed = |(name, millis)| Candidate {
        latency: Some(Duration::from_millis(millis)),
        ..Candidate::new(name)
    };
    for slow in [500, 1_000_000] {
        let share = firsts(
            &ResponseTime,
            1_000,
            &[("a", 100), ("b", slow), ("c", 100)].map(timed),
        )
        .matches('b')
        .count();
        assert!((10..30).contains(&share), "{share}");
    }
}

#[test]
fn load_breaks_ties_between_the_least_busy() {
    let nodes = [("a", 2, 0), ("b", 1, 150), ("c", 1, 20)].map(|(name, running, load)| Candidate {
        running,
        load,
        ..Candidate::new(name)
    });
    assert_eq!(
        order(&LeastBusy, &Choice::default(), &nodes),
        ["c", "b", "a"]
    );
}

#[test]
fn the_jobs_zone_is_preferred_unless_it_is_mostly_down_or_overloaded() {
    let first = |running, others_up| {
        let node = |name, zone, running, up| Candidate {
            zone: Some(zone),
            running,
            capacity: 10,
            up,
            ..Candidate::new(name)
        };

        let nodes = [
            node("away", "b", 0, true),
            node("x", "a", running, true),
            node("y", "a", running, others_up),
            node("z", "a", running, others_up),
        ];
        order(
            &RoundRobin,
            &Choice {
                zone: Some("a"),
                ..Choice::default()
            },
            &nodes,
        )
        .remove(0)
    };

    assert_eq!(
        [first(5, true), first(9, true), first(0, false)],
        ["x", "away", "away"]
    );
}

#[test]
fn the_breaker_opens_after_three_failures_backs_off_and_lets_one_probe_through() {
    let (mut tracks, at) = (Vec::new(), Time::from_secs);
    let call = |ok| CallResult {
        key: key("a"),
        ok,
        took: Duration::ZERO,
    };

    let sidelined =
        |tracks: &[Track], second| Candidate::new("a").tracked(tracks, at(second)).sidelined;
    for ok in [false, false, true, false, false] {
        note_call(&mut tracks, &call(ok), false, at(0));
        assert!(!sidelined(&tracks, 0));
    }

    note_call(&mut tracks, &call(false), false, at(0));
    assert!(sidelined(&tracks, 29) && !sidelined(&tracks, 30));
    note_probe(&mut tracks, key("a"), at(30));
    assert!(sidelined(&tracks, 31), "only one probe at a time");
    note_call(&mut tracks, &call(false), false, at(40));
    assert!(sidelined(&tracks, 99) && !sidelined(&tracks, 100));
    note_call(&mut tracks, &call(true), false, at(100));
    assert!(tracks.is_empty());
}
