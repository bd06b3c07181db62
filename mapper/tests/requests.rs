//! Each part of a request, and each policy and format.

use rollcall_mapper::{
    Bound, Expression, Format, MapError, Offer, Policy, Request, Scheduler, Shape, map, map_with,
};
use rollcall_schemas::model::Cluster;
use rollcall_schemas::text::Bytes;

/// Nodes `n0`, `n1`, ... of 16 cores. Each is given as its free cores, more XML for its capability,
/// and more XML for its availability.
fn cluster(nodes: &[(u32, &str, &str)]) -> Cluster {
    let mut xml = String::new();
    for (index, (free_cores, capability, availability)) in nodes.iter().enumerate() {
        xml += &format!(
            "<node name='n{index}' state='up'>
               <capability><cpu cores='16' flags='avx2'/>{capability}</capability>
               <availability><cpu free_cores='{free_cores}'/>{availability}</availability>
             </node>"
        );
    }
    Cluster::from_xml(format!("<cluster>{xml}</cluster>").as_bytes()).unwrap()
}

/// Nodes that differ only in their free cores.
fn plain(free_cores: &[u32]) -> Cluster {
    let nodes: Vec<_> = free_cores.iter().map(|free| (*free, "", "")).collect();
    cluster(&nodes)
}

fn written(cluster: &Cluster, request: Request, format: Format) -> String {
    let mut out = Vec::new();
    map(cluster, &request)
        .unwrap()
        .write(format, &mut out)
        .unwrap();
    String::from_utf8(out).unwrap()
}

fn slots(cluster: &Cluster, request: Request) -> String {
    written(cluster, request, Format::Mpich)
        .trim_end()
        .replace('\n', " ")
}

/// `not_now` or `never`, and the first node's reason.
fn refusal(cluster: &Cluster, request: Request) -> String {
    let no_fit = map(cluster, &request).unwrap_err();
    format!("{}: {}", no_fit.code(), no_fit.rejected[0].reason())
}

fn cel(text: &str) -> Expression {
    text.parse().unwrap()
}

#[test]
fn a_shape_takes_only_the_nodes_that_the_job_can_use() {
    let placement = map(
        &plain(&[1; 23]),
        &Request::range(1..=99).shape(Shape::Square),
    )
    .unwrap();
    assert_eq!((placement.nodes.len(), placement.spare.len()), (16, 7));
    assert!(
        refusal(&plain(&[8]), Request::range(5..=99).shape(Shape::Square)).starts_with("not_now")
    );
    assert!(refusal(&plain(&[16]), Request::range(9..=99).shape(Shape::Cube)).starts_with("never"));
}

#[test]
fn pack_spread_and_rank_choose_differently() {
    let nodes = plain(&[16, 5, 2, 9]);
    assert_eq!(slots(&nodes, Request::new(4).policy(Policy::Pack)), "n1:4");
    assert_eq!(
        slots(&nodes, Request::new(18).policy(Policy::Pack)),
        "n0:16 n2:2"
    );
    assert_eq!(
        slots(&nodes, Request::new(12).policy(Policy::Spread)),
        "n0:4 n1:3 n2:2 n3:3"
    );
    assert_eq!(
        slots(&nodes, Request::new(2).policy(Policy::Spread)),
        "n0:1 n3:1"
    );
    assert_eq!(
        slots(
            &nodes,
            Request::new(4).rank(cel("-availability.cpu.free_cores"))
        ),
        "n1:2 n2:2"
    );
}

#[test]
fn a_job_that_is_bound_by_the_network_goes_by_each_links_slower_way() {
    let link = |send, receive| {
        format!(
            "<benchmark name='network.send' value='{send}'/>
             <benchmark name='network.receive' value='{receive}'/>"
        )
    };
    let nodes = cluster(&[
        (8, &link(9, 1), ""),
        (8, &link(6, 6), ""),
        (8, &link(3, 3), ""),
    ]);
    let placed = |ranks| slots(&nodes, Request::new(ranks).bound(Bound::Network));
    assert_eq!(placed(9), "n1:6 n2:3");

    // Ranks that are all on one node need no link.
    let nodes = cluster(&[(4, &link(9, 9), ""), (4, &link(9, 9), ""), (8, "", "")]);
    assert_eq!(slots(&nodes, Request::new(8).bound(Bound::Network)), "n2:8");
}

#[test]
fn a_job_that_is_bound_by_memory_shares_each_nodes_bandwidth() {
    let speeds = |flops, node| {
        format!(
            "<benchmark name='flops.core' value='{flops}'/>
             <benchmark name='triad.core' value='10'/>
             <benchmark name='triad.node' value='{node}'/>"
        )
    };
    let nodes = cluster(&[(16, &speeds(50, 20), ""), (16, &speeds(10, 60), "")]);
    assert_eq!(slots(&nodes, Request::new(8)), "n0:8");
    assert_eq!(
        slots(&nodes, Request::new(8).bound(Bound::Memory)),
        "n0:2 n1:6"
    );
    assert_eq!(
        map(&nodes, &Request::new(32).bound(Bound::Memory))
            .unwrap()
            .nodes[1]
            .share,
        0.75
    );
}

#[test]
fn a_job_can_be_kept_within_one_rack() {
    let [a, b] = ["a", "b"].map(|rack| format!("<label name='rack' value='{rack}'/>"));
    let nodes = cluster(&[(9, &a, ""), (6, &b, ""), (6, &b, ""), (16, "", "")]);
    assert_eq!(slots(&nodes, Request::new(12).within("rack")), "n1:6 n2:6");
    assert_eq!(slots(&nodes, Request::new(8).within("rack")), "n0:8");
    assert!(refusal(&nodes, Request::new(13).within("rack")).starts_with("not_now"));
    assert!(refusal(&nodes, Request::new(33).within("rack")).starts_with("never"));
}

#[test]
fn gpus_are_exclusive_and_go_by_uuid() {
    let all = ["a", "b", "c", "d"]
        .map(|id| format!("<gpu uuid='{id}' memory_bytes='4096'/>"))
        .concat();
    let now = "<gpu uuid='a' processes='1' free_bytes='3072'/>
               <gpu uuid='b' processes='0' free_bytes='1024'/>
               <gpu uuid='c' processes='0' free_bytes='2048'/>
               <gpu uuid='d'/>";
    let nodes = cluster(&[(16, &all, now)]);
    let gpus = |request| map(&nodes, &request).unwrap().nodes[0].gpus.join("");
    let any = || Request::range(1..=9);
    assert_eq!(gpus(any().gpus(1)), "cb");
    assert_eq!(gpus(any().gpu_memory(Bytes(2000))), "c");
    assert_eq!(gpus(any().gpus(3).share_gpus(true)), "acb");
    assert_eq!(
        refusal(&nodes, any().gpus(3)),
        "not_now: 2 of 4 GPUs free, 3 asked; a card may have work that its driver does not list"
    );
    assert_eq!(
        refusal(&nodes, any().gpu_memory(Bytes(3072))),
        "not_now: 2 KiB free on a GPU, 3 KiB asked"
    );
    assert_eq!(
        refusal(&nodes, any().gpu_memory(Bytes(8192))),
        "never: has a GPU of 4 KiB, 8 KiB asked"
    );
    assert_eq!(
        refusal(&nodes, any().gpus(10)),
        "never: has 4 GPUs, 10 asked"
    );
    let unknown = cluster(&[(
        16,
        "<unavailable source='gpu' code='timeout' reason='hangs'/>",
        "",
    )]);
    assert_eq!(
        refusal(&unknown, any().gpus(1)),
        "not_now: it does not report its GPUs: hangs"
    );
}

#[test]
fn each_filter_has_its_reason() {
    let mut nodes = cluster(&[(
        4,
        "<label name='os' value='rocky'/><benchmark name='hpl' value='9'/>",
        "",
    )]);
    let mounts = "<cluster><node><mounts>
        <mount path='/'/><mount path='/data'/><mount path='/data/old' responds='false'/>
    </mounts></node></cluster>";
    nodes.nodes[0].mounts = Cluster::from_xml(mounts.as_bytes())
        .unwrap()
        .nodes
        .remove(0)
        .mounts;
    let one = || Request::new(1);
    let sound = cel(
        "capability.cpu.cores * 2 > 30 && 'avx2' in capability.cpu.flags \
         && availability.cpu.free_cores >= 4 && label.os == 'rocky' && benchmark.hpl > 1",
    );
    assert_eq!(
        slots(
            &nodes,
            one()
                .cpu_flag("AVX2")
                .label("os", Some("rocky"))
                .label("os", None)
                .mount("/data/x")
                .condition(sound)
        ),
        "n0:1"
    );
    for (request, expected) in [
        (one().cpu_flag("sve"), "never: lacks the CPU flag sve"),
        (
            one().label("os", Some("arch")),
            "never: has os=rocky, arch asked",
        ),
        (
            one().mount("/database"),
            "not_now: /database is not mounted",
        ),
        (
            one().mount("/data/old/x"),
            "not_now: the mount /data/old does not respond",
        ),
        (
            one().condition(cel("capability.cpu.mhz > 1")),
            "never: `capability.cpu.mhz > 1`: it does not report 'mhz'",
        ),
        (
            one().condition(cel("availability.cpu.free_cores > 8")),
            "not_now: `availability.cpu.free_cores > 8` is false",
        ),
        (
            one().rank(cel("name")),
            "never: it cannot be ranked: it is not a number",
        ),
    ] {
        assert_eq!(refusal(&nodes, request), expected);
    }
}

#[test]
fn an_error_in_an_expression_points_at_its_place() {
    let error = |text: &str| text.parse::<Expression>().unwrap_err().to_string();
    assert!(error("1 + * 2").starts_with("column 5: "));
    assert!(error("1 + * 2").ends_with("\n  1 + * 2\n      ^"));
    assert!(error("1 < cores").starts_with("column 5: unknown name 'cores'; the names are: name"));
    assert!(error("label.rack == a1").starts_with("column 15: unknown name 'a1'"));
    cel("capability.gpus.exists( g , type(g.model) == string)");
    assert!(error(&"(".repeat(3000)).contains("limit of 2048"));
}

#[test]
fn oversubscribing_shares_cores_evenly_and_only_when_it_must() {
    let nodes = plain(&[4, 0]);
    assert_eq!(
        slots(&nodes, Request::range(2..=99).oversubscribe(true)),
        "n0:4"
    );
    assert_eq!(
        slots(&nodes, Request::new(44).oversubscribe(true)),
        "n0:24 n1:20"
    );
    assert!(
        refusal(&nodes, Request::new(44).oversubscribe(true).per_node(20)).starts_with("never")
    );
}

#[test]
fn a_schedulers_answer_is_checked() {
    struct Fixed(Vec<u32>);
    impl Scheduler for Fixed {
        fn choose(&self, _: &[Offer<'_>], _: u32) -> Result<Vec<u32>, String> {
            Ok(self.0.clone())
        }
    }
    let with =
        |answer: &[u32]| map_with(&plain(&[4, 0, 2]), &Request::new(3), &Fixed(answer.into()));
    assert_eq!(with(&[1, 2]).unwrap().nodes[1].name, "n2");
    for (answer, cause) in [
        (&[0, 3][..], "it gave n2 3 ranks, where there is room for 2"),
        (&[1, 1], "it placed 2 ranks of 3"),
        (&[3], "it answered for 1 of 2 nodes"),
    ] {
        assert_eq!(with(answer), Err(MapError::Scheduler(cause.into())));
    }
}

#[test]
fn each_format_has_its_form() {
    let xml = "<cluster>
        <node name='off'/>
        <node name='n1' state='up' local='true'>
          <capability><cpu cores='4' core_order='0,2,1,3'/></capability>
          <availability><cpu free_cores='2' free_core_ids='2-3'/></availability>
        </node>
        <node name='n2' state='up'>
          <capability><cpu cores='4'/></capability>
          <availability><cpu free_cores='4'/></availability>
        </node>
    </cluster>";
    let nodes = Cluster::from_xml(xml.as_bytes()).unwrap();
    for (format, expected) in [
        (Format::Nodeset, "n[1-2]\n"),
        (
            Format::Rankfile,
            "rank 0=n1 slot=1,3\nrank 1=n2 slot=0-1\nrank 2=n2 slot=2-3\n",
        ),
        (Format::Parallel, "1/:\n2/n2\n"),
        (Format::Pvm, "n1 sp=667\nn2 sp=1333\n"),
        (Format::Beomap, "-1:2:2\n"),
    ] {
        assert_eq!(written(&nodes, Request::new(3).cores(2), format), expected);
    }
    assert!(
        written(&nodes, Request::new(1).no_local(true), Format::Xml)
            .contains("<rejected name=\"n1\" code=\"local\"")
    );
}

#[test]
fn names_that_open_mpi_would_merge_are_noticed_and_addresses_are_offered() {
    let mut nodes = plain(&[1, 1]);
    for (node, n) in nodes.nodes.iter_mut().zip(1..) {
        node.name = format!("w.{n}.example");
        node.address = Some(format!("192.0.2.{n}"));
    }
    let placement = map(&nodes, &Request::new(2)).unwrap();
    assert_eq!(
        placement.short_name_clash(),
        Some(("w.1.example", "w.2.example"))
    );
    assert_eq!(placement.by_address().short_name_clash(), None);
}

#[test]
fn no_expression_runs_past_its_deadline() {
    let cluster = plain(&[1]);
    let request = Request::new(1).condition(cel("true"));
    assert!(map(&cluster, &request).is_ok());
    let too_late = request.evaluate_until(std::time::Instant::now());
    assert!(refusal(&cluster, too_late).contains("no time left"));
}
