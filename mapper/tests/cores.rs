//! Which cores each rank gets on a node with two NUMA nodes.

use rollcall_mapper::{Request, map};
use rollcall_schemas::model::Cluster;

/// The cores of each rank. The even cores of twelve are NUMA node 0, and the odd ones node 1. The
/// node's cards are on the NUMA nodes in `cards`.
fn cores_by_rank(request: Request, free: &str, cards: &[u32]) -> Vec<Vec<u32>> {
    let free_count = rollcall_schemas::IdSet::parse(free).unwrap().len();
    let mut facts = String::new();
    let mut uses = String::new();
    for (index, numa_node) in cards.iter().enumerate() {
        facts += &format!(
            r#"<gpu uuid="G{index}" index="{index}" memory_bytes="9" numa_node="{numa_node}"/>"#
        );
        uses += &format!(r#"<gpu uuid="G{index}" free_bytes="9" busy="0" processes="0"/>"#);
    }
    let xml = format!(
        r#"<cluster><node name="n1" state="up">
             <capability>
               <cpu cores="12" usable_cores="12" core_order="0-11">
                 <numa_node id="0" cpu_ids="0,2,4,6,8,10"/><numa_node id="1" cpu_ids="1,3,5,7,9,11"/>
               </cpu>{facts}
             </capability>
             <availability><cpu free_cores="{free_count}" free_core_ids="{free}"/>{uses}</availability>
           </node></cluster>"#
    );
    let placement = map(&Cluster::from_xml(xml.as_bytes()).unwrap(), &request).unwrap();
    let chunks = placement.nodes[0]
        .core_ids
        .chunks(placement.cores_per_rank as usize);
    chunks.map(Vec::from).collect()
}

#[test]
fn a_rank_stays_within_one_numa_node_where_it_fits() {
    let two_ranks = Request::new(2).cores(4);
    assert_eq!(
        cores_by_rank(two_ranks, "0-11", &[]),
        [[0, 2, 4, 6], [1, 3, 5, 7]]
    );
    let one_rank = Request::new(1).cores(3);
    assert_eq!(cores_by_rank(one_rank, "0-3,5", &[]), [[1, 3, 5]]);
}

#[test]
fn only_the_ranks_that_do_not_fit_span_numa_nodes_and_no_core_is_given_twice() {
    let cores = cores_by_rank(Request::new(3).cores(4), "0-11", &[]);
    assert_eq!(cores, [[0, 2, 4, 6], [1, 3, 5, 7], [8, 10, 9, 11]]);
}

#[test]
fn a_rank_is_near_its_gpu_unless_only_busy_cores_are() {
    let request = || Request::new(1).cores(2).gpus(1);
    assert_eq!(cores_by_rank(request(), "0-11", &[1]), [[1, 3]]);
    assert_eq!(cores_by_rank(request(), "0-2,4", &[1]), [[0, 2]]);
}

#[test]
fn a_rank_that_must_move_away_from_its_gpu_leaves_the_others_beside_theirs() {
    let cores = cores_by_rank(Request::new(3).cores(2).gpus(1), "0-3,5,7", &[0, 0, 1]);
    assert_eq!(cores, [[0, 2], [5, 7], [1, 3]]);
}
