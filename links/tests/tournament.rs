//! The search for bad links, on simulated clusters.

use std::collections::BTreeMap;

use rollcall_links::{Conclusion, Fault, Figures, Pair, Port, Tournament, Transfer};

/// What a sound port of 1 Gbit/s carries.
const GIGABIT: f64 = 117e6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Defect {
    SendsSlowly,
    ReceivesSlowly,
    LosesPackets,
    SmallMtu,
    BlackHole,
    Firewall,
    /// Neither of these two is enough for a finding.
    SendsALittleSlowly,
    IsALittleSlow,
}

const DEFECTS: [(Defect, Fault); 6] = [
    (Defect::SendsSlowly, Fault::Slow),
    (Defect::ReceivesSlowly, Fault::Slow),
    (Defect::LosesPackets, Fault::Loss),
    (Defect::SmallMtu, Fault::OddMtu),
    (Defect::BlackHole, Fault::BlackHole),
    (Defect::Firewall, Fault::Blocked),
];

#[derive(Clone)]
struct Network {
    speeds_mbit: Vec<u64>,
    defects: BTreeMap<usize, Defect>,
    /// What all pairs carry together, in bytes a second.
    backbone: f64,
    /// What one pair carries between the nodes below `first_far_node` and the others.
    uplink: f64,
    first_far_node: usize,
    /// The share of tests that are slow by chance.
    hiccups: f64,
    rng: fastrand::Rng,
}

struct Outcome {
    conclusion: Conclusion,
    rounds: usize,
}

impl Network {
    fn new(nodes: usize, defects: impl IntoIterator<Item = (usize, Defect)>) -> Self {
        Self {
            speeds_mbit: vec![1000; nodes],
            defects: defects.into_iter().collect(),
            backbone: f64::INFINITY,
            uplink: f64::INFINITY,
            first_far_node: nodes / 2,
            hiccups: 0.0,
            rng: fastrand::Rng::with_seed(1),
        }
    }

    fn transfer(&mut self, [from, to]: Pair, pairs_at_once: usize) -> Transfer {
        let has = |node, defect| self.defects.get(&node) == Some(&defect);
        if has(to, Defect::Firewall) {
            return Transfer::Blocked("no answer".into());
        }
        let mut rate = GIGABIT * self.speeds_mbit[from].min(self.speeds_mbit[to]) as f64 / 1000.0;
        if has(from, Defect::SendsSlowly) || has(to, Defect::ReceivesSlowly) {
            rate /= 10.0;
        }
        let is_a_little_slow = has(from, Defect::IsALittleSlow) || has(to, Defect::IsALittleSlow);
        if is_a_little_slow || has(from, Defect::SendsALittleSlowly) {
            rate *= 0.8;
        }
        if (from < self.first_far_node) != (to < self.first_far_node) {
            rate = rate.min(self.uplink);
        }
        rate = rate.min(self.backbone / pairs_at_once as f64) * (0.95 + 0.1 * self.rng.f64());
        if self.rng.f64() < self.hiccups {
            rate /= 2.0;
        }

        let loss = if has(to, Defect::LosesPackets) {
            0.02
        } else {
            0.0
        };
        let mtu = |node| {
            if has(node, Defect::SmallMtu) {
                1400
            } else {
                9000
            }
        };
        let is_black_hole = has(from, Defect::BlackHole) || has(to, Defect::BlackHole);
        Transfer::Measured(Figures {
            bytes_per_s: rate,
            latency_us: 30.0,
            retransmitted: loss,
            loss,
            senders_mtu: mtu(from),
            path_mtu: mtu(from)
                .min(mtu(to))
                .min(if is_black_hole { 1500 } else { 9000 }),
            is_black_hole,
        })
    }

    fn search(&mut self, has_all_pairs: bool) -> Outcome {
        let port = |mbit: &u64| Port {
            kind: Some("ethernet".into()),
            speed_mbit: Some(*mbit),
        };
        let mut tournament =
            Tournament::new(self.speeds_mbit.iter().map(port).collect(), has_all_pairs);
        let mut rounds = 0;
        while let Some(round) = tournament.next_round() {
            rounds += 1;
            let mut nodes = round.pairs.concat();
            nodes.sort_unstable();
            nodes.dedup();
            assert_eq!(nodes.len(), 2 * round.pairs.len(), "{round:?}");
            for &[one, other] in &round.pairs {
                let sent =
                    [[one, other], [other, one]].map(|way| self.transfer(way, round.pairs.len()));
                tournament.record(&round, [one, other], sent);
            }
        }
        Outcome {
            conclusion: tournament.conclusion(),
            rounds,
        }
    }

    /// Searches, and checks that each defect is pinned on its node and that nothing else is found.
    #[track_caller]
    fn assert_all_is_found(&mut self, has_all_pairs: bool) -> Outcome {
        let outcome = self.search(has_all_pairs);
        for (node, faults) in outcome.conclusion.faults.iter().enumerate() {
            let defect = DEFECTS
                .iter()
                .find(|(defect, _)| self.defects.get(&node) == Some(defect));
            let expected = Vec::from_iter(defect.map(|(_, fault)| *fault));
            assert_eq!(*faults, expected, "node {node} with {:?}", self.defects);
        }
        assert_eq!(outcome.conclusion.unattributed, [], "{:?}", self.defects);
        outcome
    }
}

#[test]
fn of_1000_nodes_the_20_bad_are_named_and_no_other_in_four_rounds() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let nodes = 1000 + seed as usize % 2;
        // Two bad nodes are paired with each other, and one is the last, which may have no partner.
        let mut bad = vec![10, 11, nodes - 1];
        bad.extend(rng.choose_multiple(12..nodes - 1, 17));
        let defects = bad
            .into_iter()
            .map(|node| (node, DEFECTS[rng.usize(..DEFECTS.len())].0));
        let mut network = Network::new(nodes, defects);
        network.rng = rng;

        let outcome = network.assert_all_is_found(false);
        assert!(outcome.rounds <= 4, "{} rounds", outcome.rounds);
        assert_eq!(outcome.conclusion.bottleneck, None);
    }
}

#[test]
fn in_a_small_cluster_any_two_defects_are_pinned_wherever_they_are() {
    for nodes in [4, 5, 8] {
        for [one, other] in [[0, 1], [0, 2], [1, nodes - 1]] {
            for (first, _) in DEFECTS {
                for (second, _) in DEFECTS {
                    let is_tie = nodes == 4 && [first, second] == [Defect::SmallMtu; 2];
                    for has_all_pairs in [false, true].into_iter().filter(|_| !is_tie) {
                        Network::new(nodes, [(one, first), (other, second)])
                            .assert_all_is_found(has_all_pairs);
                    }
                }
            }
        }
    }
    for (defect, _) in DEFECTS {
        for node in 0..3 {
            Network::new(3, [(node, defect)]).assert_all_is_found(false);
        }
    }
}

#[test]
fn a_good_node_keeps_its_figures_beside_a_bad_partner() {
    let mut network = Network::new(8, [(0, Defect::SendsSlowly)]);
    let figures = network.assert_all_is_found(false).conclusion.figures;
    let [bad, partner] = [figures[0].unwrap(), figures[1].unwrap()];
    assert!(bad.send_bytes_per_s < 0.11 * GIGABIT && bad.receive_bytes_per_s > 0.9 * GIGABIT);
    assert!(partner.send_bytes_per_s.min(partner.receive_bytes_per_s) > 0.9 * GIGABIT);
}

#[test]
fn a_partner_that_is_only_a_little_slow_marks_no_node_down() {
    for (slow_nodes, defect) in [
        (&[0, 2, 4, 7][..], Defect::SendsALittleSlowly),
        (&[0, 5][..], Defect::IsALittleSlow),
    ] {
        let mut network = Network::new(8, slow_nodes.iter().map(|node| (*node, defect)));
        let figures = network.assert_all_is_found(false).conclusion.figures;
        for (node, figures) in figures.into_iter().enumerate() {
            let figures = figures.unwrap();
            let least = figures.send_bytes_per_s.min(figures.receive_bytes_per_s);
            assert_eq!(least < 0.9 * GIGABIT, slow_nodes.contains(&node), "{node}");
        }
    }
}

#[test]
fn tests_that_are_slow_by_chance_accuse_nobody() {
    for seed in 0..200 {
        let mut network = Network::new(if seed < 5 { 1000 } else { 8 }, []);
        network.hiccups = 0.005;
        network.rng = fastrand::Rng::with_seed(seed);
        network.assert_all_is_found(false);
    }
}

#[test]
fn pairs_that_are_slow_only_together_share_a_bottleneck() {
    for has_all_pairs in [false, true] {
        let mut network = Network::new(16, []);
        network.backbone = 2.0 * GIGABIT;
        let conclusion = network.assert_all_is_found(has_all_pairs).conclusion;
        assert_eq!(conclusion.bottleneck.unwrap().slow_pairs, 8);
    }
    // A node that is slower still is found behind it.
    for seed in 0..200 {
        let nodes = 8 + seed as usize % 12;
        let mut network = Network::new(nodes, [(3, Defect::SendsSlowly)]);
        network.backbone = 2.0 * GIGABIT;
        network.rng = fastrand::Rng::with_seed(seed);
        network.assert_all_is_found(false);
    }
}

#[test]
fn a_slow_uplink_is_a_fault_of_the_way_and_of_no_node() {
    let mut network = Network::new(8, []);
    network.uplink = GIGABIT / 5.0;
    let conclusion = network.search(true).conclusion;
    assert!(conclusion.faults.iter().all(Vec::is_empty));
    let [uplink] = &conclusion.unattributed[..] else {
        panic!("{conclusion:?}");
    };
    assert_eq!(
        (uplink.fault, uplink.pairs.len(), uplink.is_on_the_way),
        (Fault::Slow, 16, true)
    );
}

#[test]
fn behind_a_bottleneck_a_node_has_its_own_speed_or_none() {
    // This bad node is faster than the bottleneck leaves the others.
    let mut network = Network::new(8, [(6, Defect::SendsSlowly)]);
    network.backbone = GIGABIT / 3.0;
    assert!(
        network
            .assert_all_is_found(false)
            .conclusion
            .unchecked
            .is_empty()
    );

    let mut network = Network::new(100, []);
    network.backbone = 2.0 * GIGABIT;
    let conclusion = network.assert_all_is_found(false).conclusion;
    assert!(!conclusion.unchecked.is_empty());
    for (node, figures) in conclusion.figures.iter().enumerate() {
        assert_eq!(figures.is_none(), conclusion.unchecked.contains(&node));
        assert!(figures.is_none_or(|figures| figures.send_bytes_per_s > 0.9 * GIGABIT));
    }
}

#[test]
fn a_sound_node_is_not_accused_for_the_uplink_between_it_and_the_good_ones() {
    for (first_far_node, bad) in [(4, &[0, 2][..]), (2, &[0][..])] {
        let mut network = Network::new(8, bad.iter().map(|node| (*node, Defect::SendsSlowly)));
        network.uplink = GIGABIT / 5.0;
        network.first_far_node = first_far_node;
        let conclusion = network.search(false).conclusion;
        for (node, faults) in conclusion.faults.iter().enumerate() {
            let mut unattributed = conclusion.unattributed.iter();
            let is_in_doubt = unattributed.any(|found| found.pairs.concat().contains(&node));
            if bad.contains(&node) {
                assert!(
                    is_in_doubt || faults == &[Fault::Slow],
                    "{node} in {conclusion:?}"
                );
            } else {
                assert_eq!(faults, &[], "{node}");
            }
        }
    }
}

#[test]
fn a_partner_with_a_slow_port_clears_no_slow_node() {
    for has_all_pairs in [false, true] {
        let mut network = Network::new(8, [(6, Defect::SendsSlowly)]);
        network.speeds_mbit[7] = 100;
        let figures = network
            .assert_all_is_found(has_all_pairs)
            .conclusion
            .figures;
        assert!(figures.iter().all(Option::is_some));
    }
    let mut unlike = Network::new(3, []);
    unlike.speeds_mbit = vec![100, 1000, 10_000];
    let figures = unlike.assert_all_is_found(false).conclusion.figures;
    assert!(figures.iter().all(Option::is_some));
}

#[test]
fn nodes_are_held_to_their_own_kind_of_port() {
    let mut network = Network::new(9, [(2, Defect::SendsSlowly), (8, Defect::SendsSlowly)]);
    network.speeds_mbit = vec![10_000, 1000, 10_000, 1000, 10_000, 1000, 10_000, 100, 2500];
    network.assert_all_is_found(false);
}

#[test]
fn of_two_nodes_or_of_nodes_that_all_fail_no_culprit_is_told() {
    let all_blocked = (0..100).map(|node| (node, Defect::Firewall));
    let mut networks = vec![(Network::new(100, all_blocked), Fault::Blocked)];
    networks.extend(DEFECTS.map(|(defect, fault)| (Network::new(2, [(0, defect)]), fault)));
    for (mut network, fault) in networks {
        let outcome = network.search(false);
        assert!(outcome.rounds <= 3);
        assert!(outcome.conclusion.faults.iter().all(Vec::is_empty));
        let unattributed = outcome.conclusion.unattributed.iter();
        assert_eq!(
            Vec::from_iter(unattributed.map(|found| found.fault)),
            [fault]
        );
    }
}
