//! Simulated nodes that say as much as real ones do.

use crate::SimulatedNode;

/// A model, its cores, its GiB, a core's GFLOP/s, and its GPUs.
const KINDS: [(&str, u32, u64, f64, usize); 3] = [
    ("AMD EPYC 7543 32-Core Processor", 64, 256, 52.0, 0),
    ("Intel(R) Xeon(R) Gold 6248 CPU @ 2.50GHz", 40, 192, 61.0, 0),
    ("AMD EPYC 7413 24-Core Processor", 48, 512, 49.0, 4),
];

impl SimulatedNode {
    /// One of a cluster of `count` of three kinds, with measured speeds and some load. The same place gives the same
    /// node, and one in 97 is slow.
    pub fn typical(place: usize, count: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(place as u64);
        let (model, cores, gib, flops, gpus) = KINDS[[0, 0, 0, 1, 1, 2][6 * place / count]];
        // Jobs take runs of nodes.
        let job = fastrand::Rng::with_seed((place / (count / 70 + 1)) as u64 + 7).f64();
        let free = if job < 0.35 {
            1.0
        } else if job < 0.7 {
            rng.f64() * 0.04
        } else {
            rng.f64()
        };
        let (free_cores, bytes) = ((f64::from(cores) * free * 100.0).round() / 100.0, gib << 30);
        let pace = if place % 97 == 4 { 0.62 } else { 1.0 };
        let speeds = [
            ("flops", flops, "GFLOP/s"),
            ("triad", flops / 3.0, "GB/s"),
            ("integer", 9.0, "Gop/s"),
            ("solve", 14.0, "GFLOP/s"),
        ];
        let mut benchmarks = String::new();
        for ((name, speed, unit), (scope, factor)) in speeds
            .into_iter()
            .flat_map(|it| [(it, ("core", 1.0)), (it, ("node", f64::from(cores) / 2.0))])
        {
            let value = (speed * factor * pace * (0.97 + (rng.f64() + rng.f64()) * 0.03) * 10.0)
                .round()
                / 10.0;
            benchmarks += &format!(
                "<benchmark name='{name}.{scope}' value='{value}' unit='{unit}' spread='0.01' age_s='3600' recent='{value} {value} {value}'/>"
            );
        }
        let card = |number| {
            format!(
                "<gpu uuid='GPU-{place:08x}-{number}' model='NVIDIA A100-SXM4-80GB' memory_bytes='85899345920' vendor='nvidia'/>"
            )
        };
        let state = |number| {
            let processes = u64::from(number as f64 >= free * gpus as f64);
            format!(
                "<gpu uuid='GPU-{place:08x}-{number}' free_bytes='{}' busy='{processes}' processes='{processes}' celsius='51' age_ms='400'/>",
                (79 - 60 * processes) << 30
            )
        };
        let (cards, states) = (
            (0..gpus).map(card).collect::<String>(),
            (0..gpus).map(state).collect::<String>(),
        );
        let (flags, rack) = (
            (0..150)
                .map(|number| format!("flag_{number} "))
                .collect::<String>(),
            place / 40,
        );
        let (load, available) = (
            f64::from(cores) - free_cores.floor(),
            (bytes as f64 * (0.25 + 0.7 * free)) as u64,
        );
        Self::answering(&format!(
            "<status schema='1' ready='true' boot_id='5f0c9a52-0000-4000-8000-{place:012x}' revision='1'/>
             <capability>
               <cpu arch='x86_64' model='{model}' sockets='2' cores='{cores}' threads='{cores}' usable_cores='{cores}'
                    core_order='0-{last}' mhz='2800' l1d_bytes='32768' l2_bytes='524288' l3_bytes='33554432' flags='{flags}avx2'/>
               <memory total_bytes='{bytes}' usable_bytes='{bytes}' numa_nodes='2' swap_bytes='0'/>
               <os name='Debian GNU/Linux 12' kernel='6.1.0-28-amd64' virtualisation='none'/>
               <link name='eth0' kind='ethernet' state='up' speed_mbit='25000' mtu_bytes='9000'/>
               {cards}{benchmarks}<label name='rack' value='r{rack}'/>
             </capability>
             <availability age_ms='0' window_ms='1000'>
               <cpu free_cores='{free_cores}' free_core_ids='0-{ids}' load1='{load}' stolen='0' pressure='0.01'/>
               <memory available_bytes='{available}' swap_free_bytes='0' swap_in_bytes_per_s='0' swap_out_bytes_per_s='0' pressure='0'/>
               <network rx_bytes_per_s='{traffic}' tx_bytes_per_s='{traffic}' errors_per_s='0'/>
               <storage read_bytes_per_s='0' write_bytes_per_s='40960' busy='0.01' pressure='0'/>
               <scratch path='/tmp' total_bytes='960000000000' free_bytes='901000000000' age_ms='2000'/>
               <thermal celsius='58' throttle_events='0' throttled='false' age_ms='2000'/>{states}
             </availability>",
            last = cores - 1,
            ids = (free_cores as u32).saturating_sub(1),
            traffic = rng.u32(..90_000_000),
        ))
    }
}
