//! Times the mapper alone, on clusters of growing size.

use rollcall_client::model::Cluster;
use rollcall_client::{Bound, Request, map};
use rollcall_testbed::{Figure, milliseconds};

const RANKS: u32 = 1024;
const RUNS: usize = 51;
/// Each node has a `.core` and a `.node` result for each of these.
const BENCHMARKS: [&str; 7] = [
    "flops",
    "integer",
    "latency.l1",
    "latency.l2",
    "latency.memory",
    "solve",
    "triad",
];

/// Each model's name, its GiB, and its usual GFLOP/s and GB/s.
const GPU_MODELS: [(&str, u64, u32, u32); 4] = [
    ("NVIDIA A100-SXM4-80GB", 80, 19_000, 1700),
    ("NVIDIA H100 80GB HBM3", 80, 60_000, 3000),
    ("NVIDIA L40S", 48, 85_000, 750),
    ("Tesla V100-SXM2-32GB", 32, 15_000, 830),
];

/// The elements of some cards, for each of the two sections.
#[derive(Default)]
struct Gpus {
    capability: String,
    availability: String,
}

/// Cards of one model, whose speeds differ by up to 5%. Each is as likely to be busy as to be free.
fn gpus_xml(count: usize, rng: &mut fastrand::Rng) -> Gpus {
    let (model, gib, flops, triad) = rng.choice(GPU_MODELS).unwrap();
    let bytes = gib << 30;
    let mut gpus = Gpus::default();
    for index in 0..count {
        let uuid = format!("GPU-{:08x}-aaaa-bbbb-cccc-{index:012x}", rng.u32(..));
        let [flops, triad] = [flops, triad].map(|usual| rng.u32(usual * 95 / 100..usual));
        let numa_node = index / 4;
        let processes = rng.u8(..2);
        gpus.capability += &format!(
            "<gpu uuid='{uuid}' index='{index}' model='{model}' memory_bytes='{bytes}'
                  vendor='nvidia' pci_address='0000:1{index}:00.0' numa_node='{numa_node}'>
               <benchmark name='flops' value='{flops}' unit='GFLOP/s'/>
               <benchmark name='triad' value='{triad}' unit='GB/s'/>
             </gpu>"
        );
        gpus.availability +=
            &format!("<gpu uuid='{uuid}' free_bytes='{bytes}' processes='{processes}'/>");
    }
    gpus
}

/// The XML of a node of 48 cores, with random speeds and a random number of free cores.
fn node_xml(number: usize, gpus: &Gpus, rng: &mut fastrand::Rng) -> String {
    let mut benchmarks = String::new();
    for name in BENCHMARKS {
        for scope in ["core", "node"] {
            let value = rng.u32(20..60);
            benchmarks += &format!("<benchmark name='{name}.{scope}' value='{value}' unit='G/s'/>");
        }
    }
    let free_cores = rng.u32(..=48);
    let Gpus {
        capability,
        availability,
    } = gpus;
    format!(
        "<node name='n{number}' state='up'>
           <status ready='true'/>
           <capability>
             <cpu usable_cores='48'/>
             <memory usable_bytes='274877906944'/>
             {capability}
             {benchmarks}
           </capability>
           <availability>
             <cpu free_cores='{free_cores}'/>
             <memory available_bytes='137438953472'/>
             {availability}
           </availability>
         </node>"
    )
}

fn make_cluster(node_count: usize, gpus_per_node: usize) -> Cluster {
    let mut gpu_rng = fastrand::Rng::with_seed(2);
    let mut rng = fastrand::Rng::with_seed(1);
    let nodes: String = (0..node_count)
        .map(|number| node_xml(number, &gpus_xml(gpus_per_node, &mut gpu_rng), &mut rng))
        .collect();
    Cluster::from_xml(format!("<cluster>{nodes}</cluster>").as_bytes()).unwrap()
}

fn median_ms(cluster: &Cluster, request: &Request) -> f64 {
    let times = Figure::of(RUNS, || {
        milliseconds(|| assert_eq!(map(cluster, request).unwrap().ranks(), RANKS))
    });
    times.median()
}

fn main() {
    let small_cluster = make_cluster(1000, 0);
    let large_cluster = make_cluster(10_000, 0);
    let plain = Request::new(RANKS).memory("2G".parse().unwrap());
    let condition = "availability.cpu.free_cores > 4".parse().unwrap();
    let requests = [
        ("`fastest`", plain.clone()),
        ("`--bound memory`", plain.clone().bound(Bound::Memory)),
        ("`--where`", plain.clone().condition(condition)),
    ];

    println!("| 1,024 ranks | From 1,000 nodes, ms | From 10,000, ms | Ratio |");
    println!("|---|---|---|---|");
    for (name, request) in requests {
        let small_ms = median_ms(&small_cluster, &request);
        let large_ms = median_ms(&large_cluster, &request);
        let ratio = large_ms / small_ms;
        println!("| {name} | {small_ms:.2} | {large_ms:.2} | {ratio:.1} |");
    }

    let gpu_cluster = make_cluster(10_000, 8);
    let requests = [
        ("`--gpus 1`", plain.clone().gpus(1)),
        ("`--gpus 2`", plain.clone().gpus(2)),
        ("`--same-gpu-model`", plain.clone().same_gpu_model(true)),
        ("`--gpu-model h100`", plain.clone().gpu_model("h100")),
    ];
    println!("\n| 1,024 ranks on 10,000 nodes | Without cards, ms | With 8 each, ms | Ratio |");
    println!("|---|---|---|---|");
    for (name, request) in requests {
        let without_ms = median_ms(&large_cluster, &plain);
        let with_ms = median_ms(&gpu_cluster, &request);
        let ratio = with_ms / without_ms;
        println!("| {name} | {without_ms:.2} | {with_ms:.2} | {ratio:.1} |");
    }
}
