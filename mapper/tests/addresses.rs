//! The addresses and names by which a job's nodes reach each other.

use rollcall_mapper::{Format, Placement, Request, map};
use rollcall_schemas::model::{Cluster, Node};

/// A node with one free core that was reached at `reached`. Each of `addresses` is written as
/// `INTERFACE=IP/PREFIX`.
fn node(name: &str, reached: &str, addresses: &[&str]) -> Node {
    let mut elements = String::new();
    for address in addresses {
        let (interface, network) = address.split_once('=').unwrap();
        let (ip, prefix) = network.split_once('/').unwrap();
        let internal = interface == "docker0";
        elements += &format!(
            "<address ip='{ip}' prefix='{prefix}' interface='{interface}' internal='{internal}'/>"
        );
    }
    let xml = format!(
        "<cluster><node name='{name}' state='up' address='{reached}'>
           <capability><cpu usable_cores='1'/>{elements}</capability>
           <availability><cpu free_cores='1'/></availability>
         </node></cluster>"
    );
    Cluster::from_xml(xml.as_bytes()).unwrap().nodes.remove(0)
}

fn place(nodes: &[Node], request: Request) -> Placement {
    map(&Cluster::new(nodes.to_vec()), &request.ranks(1..=9)).unwrap()
}

fn names_by_address(nodes: &[Node], request: Request) -> Vec<String> {
    let placement = place(nodes, request).by_address();
    placement.nodes.into_iter().map(|node| node.name).collect()
}

fn hostfile(placement: &Placement, format: Format) -> std::io::Result<String> {
    let mut text = Vec::new();
    placement.write(format, &mut text)?;
    Ok(String::from_utf8(text).unwrap())
}

#[test]
fn a_head_with_a_public_address_is_named_by_the_one_in_the_clusters_network() {
    let nodes = [
        node(
            "head",
            "203.0.113.5",
            &["wan=203.0.113.5/24", "lan=192.0.2.10/24"],
        ),
        node(
            "n1",
            "192.0.2.11",
            &["ib0=198.51.100.11/24", "lan=192.0.2.11/24"],
        ),
    ];
    assert_eq!(
        names_by_address(&nodes, Request::new(1)),
        ["192.0.2.10", "192.0.2.11"]
    );
}

#[test]
fn an_address_that_several_nodes_have_is_not_used() {
    let nodes = [
        node("n1", "10.9.0.1", &["br0=10.9.0.1/16", "lan=192.0.2.11/24"]),
        node("n2", "10.9.0.1", &["br0=10.9.0.1/16", "lan=192.0.2.12/24"]),
    ];
    assert_eq!(
        names_by_address(&nodes, Request::new(1)),
        ["192.0.2.11", "192.0.2.12"]
    );
}

#[test]
fn across_a_router_or_without_a_list_the_address_that_was_reached_holds() {
    let nodes = [
        node(
            "n1",
            "192.0.2.11",
            &["ib0=10.0.0.1/24", "lan=192.0.2.11/24"],
        ),
        node(
            "n2",
            "198.51.100.2",
            &["lan=198.51.100.2/24", "docker0=172.17.0.1/16"],
        ),
        node("n3", "203.0.113.3", &[]),
    ];
    let expected = ["192.0.2.11", "198.51.100.2", "203.0.113.3"];
    assert_eq!(names_by_address(&nodes, Request::new(1)), expected);
}

#[test]
fn a_named_network_gives_the_addresses_and_rules_out_the_nodes_that_lack_it() {
    let nodes = [
        node(
            "n1",
            "192.0.2.11",
            &["lan=192.0.2.11/24", "ib0=198.51.100.11/24"],
        ),
        node("n2", "192.0.2.12", &["lan=192.0.2.12/24"]),
    ];
    for network in ["ib0", "198.51.100.0/24"] {
        let request = Request::from_flags([("network", network)]).unwrap();
        assert_eq!(names_by_address(&nodes, request.clone()), ["198.51.100.11"]);
        let rejected = place(&nodes, request).rejected.remove(0);
        assert_eq!(rejected.code(), "network");
        assert_eq!(
            rejected.reason(),
            format!("has no address on {network} that other nodes reach")
        );
    }
    let with_docker = [
        node("n1", "192.0.2.11", &["docker0=172.17.0.1/16"]),
        node("n2", "172.17.0.2", &["lan=172.17.0.2/16"]),
    ];
    let request = Request::from_flags([("network", "172.17.0.0/16")]).unwrap();
    assert_eq!(names_by_address(&with_docker, request), ["172.17.0.2"]);
    for wrong in ["192.0.2.0", "192.0.2.0/33", "", "a b"] {
        assert!(
            Request::from_flags([("network", wrong)]).is_err(),
            "{wrong}"
        );
    }
}

#[test]
fn a_hostfile_for_mpi_never_has_an_ipv6_address() {
    let mut only_ipv6 = node("2001:db8::3", "2001:db8::3", &["docker0=172.17.0.1/16"]);
    only_ipv6.hostname = Some("n3".into());
    let nodes = [
        node("n1", "2001:db8::1", &[]),
        node("2001:db8::2", "2001:db8::2", &["lan=192.0.2.12/24"]),
        only_ipv6,
    ];
    let placement = place(&nodes, Request::new(1)).by_address();
    for format in [
        Format::OpenMpi,
        Format::Rankfile,
        Format::Mpich,
        Format::Pvm,
    ] {
        let text = hostfile(&placement, format).unwrap();
        assert!(!text.contains("db8"), "{text}");
    }
    let text = hostfile(&placement, Format::Mpich).unwrap();
    assert_eq!(text, "n1:1\n192.0.2.12:1\nn3:1\n");

    let nameless = place(&[node("2001:db8::4", "2001:db8::4", &[])], Request::new(1));
    let error = hostfile(&nameless, Format::OpenMpi).unwrap_err();
    assert!(error.to_string().contains("take no IPv6 address"));
    assert_eq!(hostfile(&nameless, Format::List).unwrap(), "2001:db8::4\n");
}
