//! More simulated nodes than one process has descriptors for.
//!
//! The calling program runs again as a child for each part of the fleet. A child prints its host
//! list, and then obeys the lines on its standard input:
//!
//! - `count` prints how many replies its nodes have sent.
//! - `align` makes all nodes report at the same instant, and `spread` each at an instant of its own.
//! - `BEHAVIOUR FROM TO` changes the nodes in that range. The behaviour is given by its index in
//!   `BEHAVIOURS`.

use std::ops::Range;
use std::process::Command;

use crate::fleet::{Behaviour, Fleet, SimulatedNode};
use crate::process::Running;
use crate::waiting::wait_for;

/// The environment variable that tells a child its first node, the size of the whole fleet, and
/// the cards of each node.
const PART_VARIABLE: &str = "SIMULATED_PART";
const BEHAVIOURS: [Behaviour; 3] = [Behaviour::Answer, Behaviour::Silent, Behaviour::HangUp];

/// Typical nodes, in child processes. Dropping the fleet stops them.
pub struct LargeFleet {
    /// The host list of all nodes, with a line for each part.
    pub hosts: String,
    parts: Vec<Running>,
}

fn parse_numbers<const N: usize>(line: &str) -> [usize; N] {
    let numbers: Vec<usize> = line.split(' ').map(|word| word.parse().unwrap()).collect();
    numbers.try_into().unwrap()
}

/// Runs the part that starts at the node `first`, until standard input ends.
fn simulate_part(first: usize, fleet_size: usize, cards: usize) {
    let end = fleet_size.min(first + LargeFleet::NODES_PER_PART);
    // Each part has a network of its own, so that no two nodes have one name.
    let network = u8::try_from(100 + first / LargeFleet::NODES_PER_PART).unwrap();
    let fleet = Fleet::start_in(
        network,
        (first..end).map(|index| {
            let mut node = match cards {
                0 => SimulatedNode::typical(index, fleet_size),
                _ => SimulatedNode::typical_with_cards(index, fleet_size, cards),
            };
            node.hostname = Some(format!("n{index}"));
            node
        }),
    );
    println!("{}", fleet.hosts());

    for line in std::io::stdin().lines() {
        let line = line.unwrap();
        if line == "count" {
            let replies: usize = (0..end - first).map(|node| fleet.replies_sent(node)).sum();
            println!("{replies}");
            continue;
        }
        if line == "align" || line == "spread" {
            for index in 0..end - first {
                let phase = if line == "align" {
                    0.0
                } else {
                    fastrand::f64()
                };
                fleet.change(index, |node| node.phase = Some(phase));
            }
            continue;
        }
        let [behaviour, from, to] = parse_numbers(&line);
        for index in from.max(first)..to.min(end) {
            fleet.change(index - first, |node| {
                node.behaviour = BEHAVIOURS[behaviour].clone();
            });
        }
    }
}

impl LargeFleet {
    /// Each node takes two descriptors.
    pub const NODES_PER_PART: usize = 5000;

    /// In a child, simulates its part and then exits. The program's `main` must call this first.
    pub fn simulate_if_asked() {
        if let Ok(part) = std::env::var(PART_VARIABLE) {
            let [first, fleet_size, cards] = parse_numbers(&part);
            simulate_part(first, fleet_size, cards);
            std::process::exit(0);
        }
    }

    /// Starts `count` nodes.
    pub fn start(count: usize) -> Self {
        Self::with_cards(count, 0)
    }

    /// Starts `count` nodes that all have this many cards. With 0, they have the typical ones.
    pub fn with_cards(count: usize, cards: usize) -> Self {
        let mut parts = Vec::new();
        for first in (0..count).step_by(Self::NODES_PER_PART) {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.env(PART_VARIABLE, format!("{first} {count} {cards}"));
            parts.push(Running::start(&mut command));
        }
        let mut hosts = String::new();
        for part in &parts {
            hosts += &wait_for("the nodes", || {
                let output = part.stdout();
                output.ends_with('\n').then_some(output)
            });
        }
        Self { hosts, parts }
    }

    /// How many replies all nodes together have sent.
    pub fn replies_sent(&mut self) -> usize {
        let mut total = 0;
        for part in &mut self.parts {
            let already_printed = part.stdout().len();
            part.send("count\n");
            total += wait_for("the count", || {
                let output = part.stdout();
                let line = output[already_printed..].strip_suffix('\n')?;
                line.parse::<usize>().ok()
            });
        }
        total
    }

    /// Makes all nodes report at the same instant, or else each at an instant of its own.
    pub fn set_aligned(&mut self, is_aligned: bool) {
        for part in &mut self.parts {
            part.send(if is_aligned { "align\n" } else { "spread\n" });
        }
    }

    /// Makes some nodes answer, fall silent or hang up.
    pub fn change(&mut self, nodes: Range<usize>, behaviour: &Behaviour) {
        let index = BEHAVIOURS.iter().position(|known| known == behaviour);
        let line = format!("{} {} {}\n", index.unwrap(), nodes.start, nodes.end);
        for part in &mut self.parts {
            part.send(&line);
        }
    }
}
