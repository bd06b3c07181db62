//! Nodes that the doctor suspects are taken last.

use rollcall_mapper::{Format, Placement, Policy, Request, map};
use rollcall_schemas::model::Cluster;

const SOUND: &str = "<finding kind='kernel' message='older' suspect='false'/>";
const SUSPECT: &str = "<finding kind='slow_link' message='100 Mbit/s' suspect='true'/>";

/// Places `request` on nodes `n0`, `n1` and so on, each given by its cores, rack and finding.
fn place(nodes: &[(u32, &str, &str)], request: &Request) -> Placement {
    let mut xml = String::from("<cluster>");
    for (index, (cores, rack, finding)) in nodes.iter().enumerate() {
        xml += &format!(
            "<node name='n{index}' state='up'>
               <capability><cpu cores='{cores}'/><label name='rack' value='{rack}'/></capability>
               <availability><cpu free_cores='{cores}'/></availability>{finding}
             </node>"
        );
    }
    xml += "</cluster>";
    map(&Cluster::from_xml(xml.as_bytes()).unwrap(), request).unwrap()
}

fn slots(nodes: &[(u32, &str, &str)], request: Request) -> String {
    let mut hostfile = Vec::new();
    place(nodes, &request)
        .write(Format::Mpich, &mut hostfile)
        .unwrap();
    String::from_utf8(hostfile)
        .unwrap()
        .trim()
        .replace('\n', " ")
}

#[test]
fn under_every_policy_suspects_get_only_what_the_others_have_no_room_for() {
    let nodes = [
        (4, "a", SUSPECT),
        (16, "a", SUSPECT),
        (2, "a", SOUND),
        (2, "a", ""),
    ];
    for &policy in Policy::ALL {
        let ranks = |count| slots(&nodes, Request::new(count).policy(policy));
        assert_eq!(ranks(4), "n2:2 n3:2");
        assert_eq!(ranks(7), "n1:3 n2:2 n3:2");
        assert_eq!(ranks(21), "n0:1 n1:16 n2:2 n3:2");
    }
    assert_eq!(
        slots(&nodes, Request::range(1..=99)),
        "n0:4 n1:16 n2:2 n3:2"
    );
}

#[test]
fn a_suspect_that_is_passed_over_has_its_finding_as_the_reason() {
    let placement = place(&[(8, "a", SUSPECT), (2, "a", "")], &Request::new(1));
    assert_eq!(placement.spare[0].code(), "suspect");
    assert_eq!(
        placement.spare[0].reason(),
        "fits, but is a suspect (slow_link)"
    );
}

#[test]
fn a_group_without_suspects_wins_and_among_suspects_alone_the_policy_holds() {
    let racks = [(8, "a", SUSPECT), (2, "b", ""), (2, "b", "")];
    assert_eq!(slots(&racks, Request::new(4).within("rack")), "n1:2 n2:2");
    let all = [(8, "a", SUSPECT), (8, "a", SUSPECT)];
    assert_eq!(
        slots(&all, Request::new(4).policy(Policy::Spread)),
        "n0:2 n1:2"
    );
}
