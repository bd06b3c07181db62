//! A map on shared nodes, which goes by their weights where it can, gives what a map on copies does.

use fastrand::Rng;
use rollcall_mapper::{Bound, Policy, Reasons, Request, map, map_shared, weigh};
use rollcall_schemas::model::Cluster;
use rollcall_schemas::shared::{SharedNode, copy_all};
use rollcall_schemas::text::Bytes;

const CASES: u64 = 3000;

/// `text` in one case of eight, and otherwise nothing.
fn seldom<'a>(rng: &mut Rng, text: &'a str) -> &'a str {
    if rng.u8(..8) == 0 { text } else { "" }
}

/// `text` in seven cases of eight, and otherwise nothing.
fn mostly<'a>(rng: &mut Rng, text: &'a str) -> &'a str {
    if rng.u8(..8) == 0 { "" } else { text }
}

/// No card, or one of two models that may have been measured.
fn gpu_xml(index: usize, rng: &mut Rng) -> String {
    let model = rng.u8(..2);
    let speed = rng.u8(1..100);
    match rng.u8(..3) {
        0 => String::new(),
        1 => format!("<gpu uuid='{index}' model='m{model}'/>"),
        _ => format!(
            "<gpu uuid='{index}' model='m{model}'>
               <benchmark name='flops' value='{speed}'/><benchmark name='triad' value='{speed}'/>
             </gpu>"
        ),
    }
}

/// A node that now and then has one of the things which the mapper heeds.
fn node_xml(index: usize, rng: &mut Rng) -> String {
    let bad_name = if rng.u8(..20) == 0 { " " } else { "" };
    let state = if rng.u8(..8) == 0 { "late" } else { "up" };
    let slot_limit = format!("slot_limit='{}'", rng.u8(..4));
    let slot_limit = seldom(rng, &slot_limit);
    let local = seldom(rng, "local='true'");
    let admit = seldom(rng, "<admit users='ana'/>");
    let quota = seldom(rng, "quota_cpus='0.5'");
    let memory = format!("<memory total_bytes='{}'/>", rng.u8(4..9));
    let memory = mostly(rng, &memory);
    let speed = format!("<benchmark name='flops.core' value='{}'/>", rng.u8(8..14));
    let speed = mostly(rng, &speed);
    let bandwidth = rng.u8(5..20);
    let label = seldom(rng, "<label name='rack' value='a'/>");
    let free_cores = format!("<cpu free_cores='{}'/>", rng.f64() * 8.0);
    let free_cores = mostly(rng, &free_cores);
    let free_memory = format!("<memory available_bytes='{}'/>", rng.u8(..9));
    let free_memory = mostly(rng, &free_memory);
    let user_limit = seldom(rng, "<user_limit usable_cores='2' free_cores='2'/>");
    let gap = seldom(rng, "<unavailable source='claims' code='failed'/>");
    let claimed = seldom(rng, "<claimed cores='5' free_cores='2' free_bytes='3'/>");
    let finding = seldom(rng, "<finding kind='slow' message='' suspect='true'/>");
    let gpu = gpu_xml(index, rng);
    format!(
        "<node name='n{bad_name}{index}' state='{state}' age_ms='1' {slot_limit} {local}>
           <status>{admit}</status>
           <capability>
             <cpu cores='8' {quota}/>{memory}{speed}{label}{gpu}
             <benchmark name='triad.node' value='{bandwidth}'/>
           </capability>
           <availability>
             {free_cores}{free_memory}{user_limit}{gap}<gpu uuid='{index}' processes='0'/>
           </availability>
           {claimed}{finding}
         </node>"
    )
}

fn shared_nodes(rng: &mut Rng) -> Vec<SharedNode> {
    let xml: String = (0..rng.usize(1..12))
        .map(|index| node_xml(index, rng))
        .collect();
    let cluster = Cluster::from_xml(format!("<cluster>{xml}</cluster>").as_bytes()).unwrap();
    let mut nodes = Vec::new();
    for (node, place) in cluster.nodes.into_iter().zip(0..) {
        let mut node = SharedNode::new(node, weigh);
        node.add_age(7);
        node.set_place(place);
        nodes.push(node);
    }
    nodes
}

fn any_request(rng: &mut Rng) -> Request {
    let fewest = rng.u32(1..8);
    let mut request = Request::range(fewest..=fewest + rng.u32(..6))
        .cores(rng.u32(1..4))
        .policy(*rng.choice(Policy::ALL).unwrap())
        .seed(rng.u64(..));
    for _ in 0..2 {
        request = match rng.u8(..16) {
            0 | 1 => request.memory(Bytes(rng.u64(..4))),
            2 | 3 => request.per_node(rng.u32(1..3)),
            4 => request.user("ana", &[]),
            5 => request.no_local(true),
            6 => request.oversubscribe(true),
            7..=9 => request.gpus(1),
            10 => request.within("rack"),
            11 => request.bound(*rng.choice(Bound::ALL).unwrap()),
            _ => request,
        };
    }
    request
}

#[test]
fn shared_nodes_give_the_answer_that_their_copies_do() {
    let mut placed_on_weighed_nodes = 0;
    for seed in 0..CASES {
        let mut rng = Rng::with_seed(seed);
        let nodes = shared_nodes(&mut rng);
        let request = any_request(&mut rng);

        let mut expected = map(&copy_all(&nodes), &request);
        assert_eq!(
            map_shared(&nodes, &request, Reasons::Wanted),
            expected,
            "{seed}"
        );
        if let Ok(placement) = &mut expected {
            placement.spare.clear();
            placement.rejected.clear();
            let first_place = placement.nodes[0].node.place.unwrap();
            placed_on_weighed_nodes += u64::from(nodes[first_place as usize].weight().is_some());
        }
        assert_eq!(
            map_shared(&nodes, &request, Reasons::NotWanted),
            expected,
            "{seed}"
        );
    }
    assert!(
        placed_on_weighed_nodes > CASES / 5,
        "{placed_on_weighed_nodes}"
    );
}
