//! The mapper alone, on clusters of growing size.

use rollcall_client::model::Cluster;
use rollcall_client::{Bound, Request, map};
use rollcall_testbed::{Figure, milliseconds};

fn cluster(nodes: usize) -> Cluster {
    let mut rng = fastrand::Rng::with_seed(1);
    let names = "flops.core flops.node integer.core integer.node latency.l1.core latency.l1.node latency.l2.core latency.l2.node \
                 latency.memory.core latency.memory.node solve.core solve.node triad.core triad.node";
    let node = |n| {
        let benchmarks: String = names
            .split(' ')
            .map(|name| {
                format!(
                    "<benchmark name='{name}' value='{}' unit='G/s'/>",
                    rng.u32(20..60)
                )
            })
            .collect();
        format!(
            "<node name='n{n}' state='up'><status ready='true'/><capability><cpu usable_cores='48'/>
             <memory usable_bytes='274877906944'/>{benchmarks}</capability>
             <availability><cpu free_cores='{}'/><memory available_bytes='137438953472'/></availability></node>",
            rng.u32(..=48)
        )
    };
    Cluster::from_xml(
        format!(
            "<cluster>{}</cluster>",
            (0..nodes).map(node).collect::<String>()
        )
        .as_bytes(),
    )
    .unwrap()
}

fn main() {
    let clusters = [1000, 10_000].map(cluster);
    let plain = Request::new(1024).memory("2G".parse().unwrap());
    println!("| 1,024 ranks | From 1,000 nodes, ms | From 10,000, ms | Ratio |\n|---|---|---|---|");
    for (name, request) in [
        ("`fastest`", plain.clone()),
        ("`--bound memory`", plain.clone().bound(Bound::Memory)),
        (
            "`--where`",
            plain.condition("availability.cpu.free_cores > 4".parse().unwrap()),
        ),
    ] {
        let [small, large] = clusters.each_ref().map(|cluster| {
            Figure::of(51, || {
                milliseconds(|| assert_eq!(map(cluster, &request).unwrap().ranks(), 1024))
            })
            .median()
        });
        println!(
            "| {name} | {small:.2} | {large:.2} | {:.1} |",
            large / small
        );
    }
}
