//! Network interfaces and InfiniBand ports, with their speed and state.

use rollcall_schemas::Section;
use rollcall_schemas::model::Link;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::parse::decimal;
use crate::read::source::{ANSWERS, Needs, ReadRequest, Source};

const NET: &str = "sys/class/net";
const INFINIBAND: &str = "sys/class/infiniband";

// The hardware types of <linux/if_arp.h>.
const ARPHRD_ETHER: u64 = 1;
const ARPHRD_INFINIBAND: u64 = 32;

/// A driver that does not know its speed states 0, or -1 as an unsigned number of 16 or 32 bits.
const UNKNOWN_SPEEDS: [u64; 3] = [0, 0xffff, 0xffff_ffff];

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    /// The links, sorted by name.
    type Value = Vec<Link>;
    const NAME: &'static str = "links";
    const NEEDED_BY: Needs = &[
        (&[Section::Capability], max_age::SECOND),
        (ANSWERS, max_age::SLOW),
    ];

    fn read(
        &mut self,
        files: &mut Files,
        _: &ReadRequest,
        links: &mut Vec<Link>,
    ) -> Result<(), ReadError> {
        links.clear();
        for name in interface_names(files) {
            links.push(read_interface(files, &name));
        }
        for adapter in files.list(INFINIBAND, |_| true).unwrap_or_default() {
            let ports = files.numbered(&format!("{INFINIBAND}/{adapter}/ports"), "");
            for port in ports.unwrap_or_default() {
                links.push(read_infiniband_port(files, &adapter, port));
            }
        }
        links.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(())
    }
}

/// The interfaces that describe this node.
///
/// Bridges, bonds and containers' interfaces carry the hardware's traffic again, and come and go.
/// They count only on a node that has nothing else, such as a container.
fn interface_names(files: &Files) -> Vec<String> {
    let all = files
        .list(NET, |name| name != "lo" && name != "bonding_masters")
        .unwrap_or_default();
    let hardware: Vec<String> = all
        .iter()
        .filter(|name| files.exists(&format!("{NET}/{name}/device")))
        .cloned()
        .collect();
    if hardware.is_empty() { all } else { hardware }
}

fn read_interface(files: &mut Files, name: &str) -> Link {
    let directory = format!("{NET}/{name}");
    let kind = match files.number(&format!("{directory}/type")) {
        Some(ARPHRD_ETHER) if files.exists(&format!("{directory}/wireless")) => Some("wireless"),
        Some(ARPHRD_ETHER) => Some("ethernet"),
        Some(ARPHRD_INFINIBAND) => Some("infiniband"),
        Some(_) => Some("other"),
        None => None,
    };
    let state = files
        .text(&format!("{directory}/operstate"))
        .map(str::to_owned);
    let speed_mbit = files.number(&format!("{directory}/speed"));

    Link::with(|link| {
        link.name = Some(name.to_owned());
        link.kind = kind.map(str::to_owned);
        link.state = state;
        link.speed_mbit = speed_mbit.filter(|speed| !UNKNOWN_SPEEDS.contains(speed));
        link.mtu_bytes = files.number(&format!("{directory}/mtu"));
    })
}

fn read_infiniband_port(files: &mut Files, adapter: &str, port: u32) -> Link {
    let directory = format!("{INFINIBAND}/{adapter}/ports/{port}");
    let kind = match files.text(&format!("{directory}/link_layer")) {
        Some("Ethernet") => "ethernet",
        _ => "infiniband",
    };
    let state = files
        .text(&format!("{directory}/state"))
        .and_then(port_state);
    let speed_mbit = files
        .text(&format!("{directory}/rate"))
        .and_then(port_speed_mbit);

    Link::with(|link| {
        link.name = Some(format!("{adapter}/{port}"));
        link.kind = Some(kind.to_owned());
        // A port that is down states the lowest rate there is, whatever it can do.
        if state.as_deref() != Some("down") {
            link.speed_mbit = speed_mbit;
        }
        link.state = state;
    })
}

/// The state in a text such as `4: ACTIVE`.
fn port_state(text: &str) -> Option<String> {
    text.rsplit(' ').next().map(str::to_lowercase)
}

/// The speed in a text such as `100 Gb/sec (4X EDR)`.
fn port_speed_mbit(text: &str) -> Option<u64> {
    let gbit = decimal(text.split(' ').next()?.as_bytes())?;
    Some((gbit * 1000.0) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    /// The name, state and speed of each link.
    fn summary(tree: &Tree) -> Vec<String> {
        let mut summary = Vec::new();
        for link in tree.read::<Reader>().unwrap() {
            let name = link.name.unwrap();
            let state = link.state.unwrap_or_default();
            summary.push(format!("{name} {state} {:?}", link.speed_mbit));
        }
        summary
    }

    #[test]
    fn hardware_is_listed_and_virtual_interfaces_only_in_its_absence() {
        let tree = Tree::new(&[
            ("sys/class/net/lo/type", "772"),
            ("sys/class/net/veth0/speed", "10000"),
            ("sys/class/net/veth0/operstate", "up"),
        ]);
        assert_eq!(summary(&tree), ["veth0 up Some(10000)"]);

        let hardware = [
            ("net/eno1/device/x", ""),
            ("net/eno1/operstate", "down\n"),
            ("net/eno1/speed", "-1\n"),
            ("infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n"),
            ("infiniband/mlx5_0/ports/1/rate", "2.5 Gb/sec (1X SDR)\n"),
            ("infiniband/mlx5_0/ports/2/state", "1: DOWN\n"),
            ("infiniband/mlx5_0/ports/2/rate", "10 Gb/sec (4X SDR)\n"),
        ];
        for (path, content) in hardware {
            tree.write(&format!("sys/class/{path}"), content);
        }
        assert_eq!(
            summary(&tree),
            [
                "eno1 down None",
                "mlx5_0/1 active Some(2500)",
                "mlx5_0/2 down None"
            ]
        );
    }
}
