//! Simulated nodes that report as much as real ones do.

use fastrand::Rng;

use crate::fleet::{SimulatedNode, cpu_flags};

/// One kind of node.
struct Hardware {
    cpu_model: &'static str,
    cores: u32,
    memory_gib: u64,
    core_gflops: f64,
    gpus: usize,
}

const AMD_NODE: Hardware = Hardware {
    cpu_model: "AMD EPYC 7543 32-Core Processor",
    cores: 64,
    memory_gib: 256,
    core_gflops: 52.0,
    gpus: 0,
};
const INTEL_NODE: Hardware = Hardware {
    cpu_model: "Intel(R) Xeon(R) Gold 6248 CPU @ 2.50GHz",
    cores: 40,
    memory_gib: 192,
    core_gflops: 61.0,
    gpus: 0,
};
const GPU_NODE: Hardware = Hardware {
    cpu_model: "AMD EPYC 7413 24-Core Processor",
    cores: 48,
    memory_gib: 512,
    core_gflops: 49.0,
    gpus: 4,
};

/// One node of the cluster, from which its XML is made.
struct TypicalNode {
    index: usize,
    hardware: Hardware,
    /// The share of the node that no job uses, from 0 to 1.
    free_share: f64,
    /// Whether its cards have measured speeds, and name their holders.
    has_card_details: bool,
    rng: Rng,
}

impl TypicalNode {
    fn new(index: usize, count: usize) -> Self {
        let sixth_of_cluster = 6 * index / count;
        let hardware = match sixth_of_cluster {
            0..=2 => AMD_NODE,
            3..=4 => INTEL_NODE,
            _ => GPU_NODE,
        };

        // A job takes neighbouring nodes, so a whole run of them is idle, full or partly used.
        let run = index / (count / 70 + 1);
        let kind_of_run = Rng::with_seed(run as u64 + 7).f64();
        let mut rng = Rng::with_seed(index as u64);
        let free_share = if kind_of_run < 0.35 {
            1.0
        } else if kind_of_run < 0.7 {
            rng.f64() * 0.04
        } else {
            rng.f64()
        };
        Self {
            index,
            hardware,
            free_share,
            has_card_details: false,
            rng,
        }
    }

    fn memory_bytes(&self) -> u64 {
        self.hardware.memory_gib << 30
    }

    fn gpu_uuid(&self, number: usize) -> String {
        format!("GPU-{:08x}-{number}", self.index)
    }

    fn status(&self) -> String {
        let boot_id = format!("5f0c9a52-0000-4000-8000-{:012x}", self.index);
        format!("<status schema='1' ready='true' boot_id='{boot_id}' revision='1'/>")
    }

    fn benchmarks(&mut self) -> String {
        let is_slow = self.index % 97 == 4;
        let pace = if is_slow { 0.62 } else { 1.0 };
        let gflops = self.hardware.core_gflops;
        let node_factor = f64::from(self.hardware.cores) / 2.0;

        let mut xml = String::new();
        for (suite, core_speed, unit) in [
            ("flops", gflops, "GFLOP/s"),
            ("triad", gflops / 3.0, "GB/s"),
            ("integer", 9.0, "Gop/s"),
            ("solve", 14.0, "GFLOP/s"),
        ] {
            for (scope, factor) in [("core", 1.0), ("node", node_factor)] {
                let noise = 0.97 + (self.rng.f64() + self.rng.f64()) * 0.03;
                let value = (core_speed * factor * pace * noise * 10.0).round() / 10.0;
                xml += &format!(
                    "<benchmark name='{suite}.{scope}' value='{value}' unit='{unit}' spread='0.01'
                                age_s='3600' recent='{value} {value} {value}'/>"
                );
            }
        }
        xml
    }

    fn card_speeds(&mut self) -> String {
        let mut xml = String::new();
        if self.has_card_details {
            for (name, usual, unit) in [("flops", 19_000, "GFLOP/s"), ("triad", 1_700, "GB/s")] {
                let value = usual + self.rng.u32(..usual / 50);
                xml += &format!(
                    "<benchmark name='{name}' value='{value}' unit='{unit}' spread='0.01'
                                age_s='3600' recent='{value} {value} {value}'/>"
                );
            }
        }
        xml
    }

    fn simulate(mut self) -> SimulatedNode {
        let sections = [self.status(), self.capability(), self.availability()];
        SimulatedNode::answering(&sections.concat())
    }

    fn capability(&mut self) -> String {
        let model = self.hardware.cpu_model;
        let cores = self.hardware.cores;
        let last_core = cores - 1;
        let flags = cpu_flags();
        let bytes = self.memory_bytes();
        let rack = self.index / 40;
        let benchmarks = self.benchmarks();
        let mut gpus = String::new();
        for number in 0..self.hardware.gpus {
            let uuid = self.gpu_uuid(number);
            let speeds = self.card_speeds();
            gpus += &format!(
                "<gpu uuid='{uuid}' model='NVIDIA A100-SXM4-80GB' memory_bytes='85899345920'
                      vendor='nvidia'>{speeds}</gpu>"
            );
        }
        format!(
            "<capability>
               <cpu arch='x86_64' model='{model}' sockets='2' cores='{cores}' threads='{cores}'
                    usable_cores='{cores}' core_order='0-{last_core}' mhz='2800' l1d_bytes='32768'
                    l2_bytes='524288' l3_bytes='33554432' flags='{flags}'/>
               <memory total_bytes='{bytes}' usable_bytes='{bytes}' numa_nodes='2' swap_bytes='0'/>
               <os name='Debian GNU/Linux 12' kernel='6.1.0-28-amd64' virtualisation='none'/>
               <link name='eth0' kind='ethernet' state='up' speed_mbit='25000' mtu_bytes='9000'/>
               {gpus}
               {benchmarks}
               <label name='rack' value='r{rack}'/>
             </capability>"
        )
    }

    fn gpu_states(&self) -> String {
        let free_gpus = self.free_share * self.hardware.gpus as f64;
        let mut xml = String::new();
        for number in 0..self.hardware.gpus {
            let uuid = self.gpu_uuid(number);
            let processes = u64::from(number as f64 >= free_gpus);
            let free_bytes = (79 - 60 * processes) << 30;
            let holder = if self.has_card_details && processes > 0 {
                let user = self.index % 300;
                format!("<holder pid='{number}00' user='user{user}' name='python' age_s='900'/>")
            } else {
                String::new()
            };
            xml += &format!(
                "<gpu uuid='{uuid}' free_bytes='{free_bytes}' busy='{processes}'
                      processes='{processes}' celsius='51' age_ms='400'>{holder}</gpu>"
            );
        }
        xml
    }

    fn availability(&mut self) -> String {
        let cores = f64::from(self.hardware.cores);
        let free_cores = (cores * self.free_share * 100.0).round() / 100.0;
        let last_free_core = (free_cores as u32).saturating_sub(1);
        let load = cores - free_cores.floor();
        let available_bytes = (self.memory_bytes() as f64 * (0.25 + 0.7 * self.free_share)) as u64;
        let traffic = self.rng.u32(..90_000_000);
        let gpus = self.gpu_states();
        format!(
            "<availability age_ms='0' window_ms='1000'>
               <cpu free_cores='{free_cores}' free_core_ids='0-{last_free_core}' load1='{load}'
                    stolen='0' pressure='0.01'/>
               <memory available_bytes='{available_bytes}' swap_free_bytes='0'
                       swap_in_bytes_per_s='0' swap_out_bytes_per_s='0' pressure='0'/>
               <network rx_bytes_per_s='{traffic}' tx_bytes_per_s='{traffic}' errors_per_s='0'/>
               <storage read_bytes_per_s='0' write_bytes_per_s='40960' busy='0.01' pressure='0'/>
               <scratch path='/tmp' total_bytes='960000000000' free_bytes='901000000000'
                        age_ms='2000'/>
               <thermal celsius='58' throttle_events='0' throttled='false' age_ms='2000'/>
               {gpus}
             </availability>"
        )
    }
}

impl SimulatedNode {
    /// The node with this index in a cluster of `count`, with measured speeds and some load.
    ///
    /// The cluster has three kinds of node, and one node in 97 is slow. The same arguments always
    /// give the same node.
    pub fn typical(index: usize, count: usize) -> Self {
        TypicalNode::new(index, count).simulate()
    }

    /// As [`SimulatedNode::typical`], with this many measured cards whose holders are named.
    pub fn typical_with_cards(index: usize, count: usize, cards: usize) -> Self {
        let mut node = TypicalNode::new(index, count);
        node.hardware.gpus = cards;
        node.has_card_details = true;
        node.simulate()
    }
}
