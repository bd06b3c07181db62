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

/// The XML of a node of 48 cores, with random speeds and a random number of free cores.
fn node_xml(number: usize, rng: &mut fastrand::Rng) -> String {
    let mut benchmarks = String::new();
    for name in BENCHMARKS {
        for scope in ["core", "node"] {
            let value = rng.u32(20..60);
            benchmarks += &format!("<benchmark name='{name}.{scope}' value='{value}' unit='G/s'/>");
        }
    }
    let free_cores = rng.u32(..=48);
    format!(
        "<node name='n{number}' state='up'>
           <status ready='true'/>
           <capability>
             <cpu usable_cores='48'/>
             <memory usable_bytes='274877906944'/>
             {benchmarks}
           </capability>
           <availability>
             <cpu free_cores='{free_cores}'/>
             <memory available_bytes='137438953472'/>
           </availability>
         </node>"
    )
}

fn make_cluster(node_count: usize) -> Cluster {
    let mut rng = fastrand::Rng::with_seed(1);
    let nodes: String = (0..node_count)
        .map(|number| node_xml(number, &mut rng))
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
    let small_cluster = make_cluster(1000);
    let large_cluster = make_cluster(10_000);
    let plain = Request::new(RANKS).memory("2G".parse().unwrap());
    let condition = "availability.cpu.free_cores > 4".parse().unwrap();
    let requests = [
        ("`fastest`", plain.clone()),
        ("`--bound memory`", plain.clone().bound(Bound::Memory)),
        ("`--where`", plain.condition(condition)),
    ];

    println!("| 1,024 ranks | From 1,000 nodes, ms | From 10,000, ms | Ratio |");
    println!("|---|---|---|---|");
    for (name, request) in requests {
        let small_ms = median_ms(&small_cluster, &request);
        let large_ms = median_ms(&large_cluster, &request);
        let ratio = large_ms / small_ms;
        println!("| {name} | {small_ms:.2} | {large_ms:.2} | {ratio:.1} |");
    }
}
