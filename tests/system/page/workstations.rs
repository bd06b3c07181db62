//! The simulated nodes of a lab with unlike cards, in which all sorts of things are the matter.

use rollcall_testbed::{Behaviour, SimulatedNode};

/// The indices of the nodes that the tests speak of.
pub mod index {
    /// A busy RTX A6000, which a job of ana's has claimed, and an idle T400.
    pub const MIXED: usize = 0;
    /// Two idle RTX 4090.
    pub const PAIR: usize = 1;
    /// An idle RTX 3090, and slow processors.
    pub const SLOW: usize = 3;
    /// A card whose tool hangs.
    pub const HUNG: usize = 4;
    /// A card, and a check that fails.
    pub const UNREADY: usize = 5;
    /// An idle card, for a test to drain.
    pub const SPARE: usize = 6;
    /// No card, half of its CPU's cores, and a slow link.
    pub const SMALL: usize = 7;
    /// It has never answered.
    pub const DOWN: usize = 8;
}

const GIB: u64 = 1 << 30;

#[derive(Clone, Copy)]
struct Card {
    model: &'static str,
    memory_gib: u64,
    gflops: u32,
    gb_per_s: u32,
    /// The user and the name of a process that takes three quarters of the card.
    holder: Option<(&'static str, &'static str)>,
}

const fn card(model: &'static str, memory_gib: u64, gflops: u32, gb_per_s: u32) -> Card {
    Card {
        model,
        memory_gib,
        gflops,
        gb_per_s,
        holder: None,
    }
}

const A6000: Card = card("NVIDIA RTX A6000", 48, 36_400, 690);
const T400: Card = card("NVIDIA T400", 2, 1_030, 72);
const RTX_4090: Card = card("NVIDIA RTX 4090", 24, 79_800, 920);
const RTX_3090: Card = card("NVIDIA RTX 3090", 24, 33_900, 840);
const A100: Card = card("NVIDIA A100 80GB", 80, 18_900, 1_710);

impl Card {
    fn used_by(self, user: &'static str, name: &'static str) -> Self {
        Self {
            holder: Some((user, name)),
            ..self
        }
    }

    fn capability(&self, uuid: &str, index: usize) -> String {
        let Self {
            model,
            gflops,
            gb_per_s,
            ..
        } = self;
        let bytes = self.memory_gib * GIB;
        format!(
            "<gpu uuid='{uuid}' index='{index}' model='{model}' memory_bytes='{bytes}'>
               <benchmark name='flops' value='{gflops}' unit='GFLOP/s'/>
               <benchmark name='triad' value='{gb_per_s}' unit='GB/s'/>
             </gpu>"
        )
    }

    fn availability(&self, uuid: &str, index: usize) -> String {
        let bytes = self.memory_gib * GIB;
        let Some((user, name)) = self.holder else {
            return format!(
                "<gpu uuid='{uuid}' free_bytes='{bytes}' busy='0' processes='0' celsius='34'/>"
            );
        };
        let free = bytes / 4;
        let held = bytes - free;
        format!(
            "<gpu uuid='{uuid}' free_bytes='{free}' busy='0.97' processes='1' celsius='71'>
               <holder pid='471{index}' user='{user}' name='{name}' memory_bytes='{held}' age_s='5400'/>
             </gpu>"
        )
    }
}

/// What differs from one node to the next.
#[derive(Clone)]
struct Workstation {
    name: &'static str,
    cards: Vec<Card>,
    cores: u32,
    /// Its processors' speed, as a share of a sound node's.
    pace: f64,
    link_gb_per_s: f64,
    /// More XML for each of its sections.
    status: &'static str,
    availability: &'static str,
    processes: &'static str,
    are_cards_read: bool,
}

impl Workstation {
    fn new(name: &'static str, cards: &[Card]) -> Self {
        Self {
            name,
            cards: cards.to_vec(),
            cores: 16,
            pace: 1.0,
            link_gb_per_s: 1.17,
            status: "",
            availability: "",
            processes: "",
            are_cards_read: true,
        }
    }

    fn benchmarks(&self) -> String {
        let cores = f64::from(self.cores);
        let mut xml = String::new();
        for (name, speed, unit) in [
            ("flops.core", 60.0, "GFLOP/s"),
            ("flops.node", 55.0 * cores, "GFLOP/s"),
            ("triad.core", 20.0, "GB/s"),
            ("triad.node", 5.0 * cores, "GB/s"),
        ] {
            let value = speed * self.pace;
            xml += &format!(
                "<benchmark name='{name}' value='{value}' unit='{unit}' spread='0.01'
                            age_s='3600' recent='{value} {value} {value}'/>"
            );
        }
        for (name, value) in [
            ("send", self.link_gb_per_s),
            ("receive", self.link_gb_per_s),
            ("expected", 1.17),
            ("latency", 42.0),
            ("loss", 0.0),
            ("mtu", 1500.0),
            ("expected_mtu", 1500.0),
        ] {
            xml += &format!("<benchmark name='network.{name}' value='{value}' age_s='7200'/>");
        }
        xml
    }

    fn simulate(&self) -> SimulatedNode {
        let Self {
            name,
            cores,
            status,
            availability,
            processes,
            ..
        } = self;
        let mut cards = String::new();
        let mut readings = String::new();
        for (index, card) in self.cards.iter().enumerate() {
            let uuid = format!("GPU-{name}-{index}");
            cards += &card.capability(&uuid, index);
            if self.are_cards_read {
                readings += &card.availability(&uuid, index);
            }
        }
        let benchmarks = self.benchmarks();
        let busy_cards = self.cards.iter().filter(|card| card.holder.is_some());
        let free_cores = cores - 4 * busy_cards.count() as u32;
        let is_ready = status.is_empty();
        let bytes = 128 * GIB;
        let free_bytes = u64::from(free_cores) * 7 * GIB;

        let sections = format!(
            "<status schema='1' ready='{is_ready}' boot_id='{name}' revision='1'>{status}</status>
             <capability>
               <cpu model='AMD Ryzen 9 7950X' cores='16' threads='32' usable_cores='{cores}'/>
               <memory total_bytes='{bytes}' usable_bytes='{bytes}'/>
               <os name='Debian GNU/Linux 12' kernel='6.1.0-28-amd64'/>
               {cards}{benchmarks}
             </capability>
             <availability age_ms='0' window_ms='1000' claims_age_ms='0'>
               <cpu free_cores='{free_cores}' load1='0.4'/>
               <memory available_bytes='{free_bytes}'/>
               {readings}{availability}
             </availability>
             <proc><pids>{processes}</pids></proc>"
        );
        SimulatedNode {
            hostname: Some((*name).into()),
            ..SimulatedNode::answering(&sections)
        }
    }
}

/// The lab's nodes, in the order of [`index`].
pub fn all() -> Vec<SimulatedNode> {
    let workstations = [
        Workstation {
            availability: "<claim id='j1' user='ana' name='finetune' cores='4' age_s='5400'
                                  memory_bytes='17179869184' gpus='GPU-atlas-0'/>",
            processes: "<process pid='4710' user='ana' name='python' cpu='3.9' run_s='5400'/>
                        <process pid='77' user='ben' name='matlab' cpu='1' run_s='90000'/>
                        <process pid='78' user='ben' name='vim' cpu='0' run_s='90000'/>",
            ..Workstation::new("atlas", &[A6000.used_by("ana", "python"), T400])
        },
        Workstation::new("birch", &[RTX_4090, RTX_4090]),
        Workstation::new("cedar", &[A100.used_by("ben", "freeze.py"), A100]),
        Workstation {
            pace: 0.6,
            ..Workstation::new("delta", &[RTX_3090])
        },
        Workstation {
            are_cards_read: false,
            availability: "<unavailable source='gpu' code='pending'
                                        reason='nvidia-smi: it is being asked again'/>",
            ..Workstation::new("ember", &[RTX_3090])
        },
        Workstation {
            status: "<check name='scratch' state='failed' reason='/scratch is full'/>",
            ..Workstation::new("fjord", &[RTX_3090])
        },
        Workstation::new("grove", &[A6000]),
        Workstation {
            cores: 8,
            link_gb_per_s: 0.0117,
            ..Workstation::new("heron", &[])
        },
    ];
    let mut nodes: Vec<_> = workstations.iter().map(Workstation::simulate).collect();
    nodes.push(SimulatedNode::that(Behaviour::Refuse));
    nodes
}
