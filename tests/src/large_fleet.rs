//! More simulated nodes than one process has descriptors for. The calling program runs again for each part.

use std::io::BufRead;
use std::ops::Range;
use std::process::Command;

use crate::{Behaviour, Fleet, Running, SimulatedNode, wait_for};

const PART: usize = 5000;
/// The first node of a part, and the count of all.
const VARIABLE: &str = "SIMULATED_PART";
const BEHAVIOURS: [Behaviour; 3] = [Behaviour::Answer, Behaviour::Silent, Behaviour::HangUp];

/// Typical nodes, in child processes. Dropping it stops them.
pub struct LargeFleet {
    /// All of them, with a line for each part.
    pub hosts: String,
    parts: Vec<Running>,
}

fn numbers<const N: usize>(line: &str) -> [usize; N] {
    line.split(' ')
        .map(|word| word.parse().unwrap())
        .collect::<Vec<_>>()
        .try_into()
        .unwrap()
}

impl LargeFleet {
    /// The program's `main` must call this first. In a child, it does not return.
    pub fn simulate_if_asked() {
        let Ok([first, count]) = std::env::var(VARIABLE).as_deref().map(numbers) else {
            return;
        };
        let node = |place| SimulatedNode {
            hostname: Some(format!("n{place}")),
            ..SimulatedNode::typical(place, count)
        };
        let own = first..count.min(first + PART);
        let fleet = Fleet::start(own.clone().map(node));
        println!("{}", fleet.hosts());
        for line in std::io::stdin().lock().lines().map(Result::unwrap) {
            if line.is_empty() {
                println!(
                    "{}",
                    (0..own.len())
                        .map(|place| fleet.replies_sent(place))
                        .sum::<usize>()
                );
                continue;
            }
            let [kind, from, to] = numbers(&line);
            for place in from.max(own.start)..to.min(own.end) {
                fleet.change(place - first, |node| {
                    node.behaviour = BEHAVIOURS[kind].clone()
                });
            }
        }
        std::process::exit(0)
    }

    /// Starts this many.
    pub fn start(count: usize) -> Self {
        let start = |first| {
            Running::start(
                Command::new(std::env::current_exe().unwrap())
                    .env(VARIABLE, format!("{first} {count}")),
            )
        };
        let parts: Vec<_> = (0..count).step_by(PART).map(start).collect();
        let hosts = parts.iter().map(|part| {
            wait_for("the nodes", || {
                Some(part.stdout()).filter(|line| line.ends_with('\n'))
            })
        });
        Self {
            hosts: hosts.collect(),
            parts,
        }
    }

    /// How many replies all have sent.
    pub fn replies_sent(&mut self) -> usize {
        let count = |part: &mut Running| {
            let before = part.stdout().len();
            part.send("\n");
            wait_for("the count", || {
                part.stdout()[before..]
                    .strip_suffix('\n')?
                    .parse::<usize>()
                    .ok()
            })
        };
        self.parts.iter_mut().map(count).sum()
    }

    /// Makes some nodes answer, fall silent or hang up.
    pub fn change(&mut self, places: Range<usize>, behaviour: &Behaviour) {
        let kind = BEHAVIOURS
            .iter()
            .position(|known| known == behaviour)
            .unwrap();
        self.parts
            .iter_mut()
            .for_each(|part| part.send(&format!("{kind} {} {}\n", places.start, places.end)));
    }
}
