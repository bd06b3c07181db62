//! Network interfaces and InfiniBand ports, with their speed and state.

use rollcall_schemas::Section;
use rollcall_schemas::model::Link;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{ANSWERS, Needs, ReadRequest, Source};

const NET: &str = "sys/class/net";
const INFINIBAND: &str = "sys/class/infiniband";

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    /// Sorted by name.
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
        let names = files
            .list(NET, |name| name != "lo" && name != "bonding_masters")
            .unwrap_or_default();
        // Bridges, bonds and containers' interfaces carry the hardware's traffic again, and come and go. Only
        // a node that has nothing else, such as a container, is described by them.
        let hardware: Vec<_> = names
            .iter()
            .filter(|name| files.exists(&format!("{NET}/{name}/device")))
            .cloned()
            .collect();
        *links = if hardware.is_empty() { names } else { hardware }
            .into_iter()
            .map(|name| interface(files, name))
            .collect();
        for adapter in files.list(INFINIBAND, |_| true).unwrap_or_default() {
            let ports = files
                .numbered(&format!("{INFINIBAND}/{adapter}/ports"), "")
                .unwrap_or_default();
            links.extend(
                ports
                    .into_iter()
                    .map(|number| port(files, &adapter, number)),
            );
        }
        links.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(())
    }
}

fn interface(files: &mut Files, name: String) -> Link {
    let path = |file| format!("{NET}/{name}/{file}");
    let kind = files
        .number(&path("type"))
        .map(|hardware_type| match hardware_type {
            1 if files.exists(&path("wireless")) => "wireless",
            1 => "ethernet",
            32 => "infiniband",
            _ => "other",
        });
    Link::with(|link| {
        link.kind = kind.map(str::to_owned);
        link.state = files.text(&path("operstate")).map(str::to_owned);
        // A driver that does not know says -1, in 16, 32 or 64 bits.
        link.speed_mbit = files
            .number(&path("speed"))
            .filter(|speed| ![0, 0xffff, 0xffff_ffff].contains(speed));
        link.mtu_bytes = files.number(&path("mtu"));
        link.name = Some(name.clone());
    })
}

fn port(files: &mut Files, adapter: &str, number: u32) -> Link {
    let path = |file| format!("{INFINIBAND}/{adapter}/ports/{number}/{file}");
    Link::with(|link| {
        link.name = Some(format!("{adapter}/{number}"));
        link.kind = Some(
            if files.text(&path("link_layer")) == Some("Ethernet") {
                "ethernet"
            } else {
                "infiniband"
            }
            .into(),
        );
        // These read "4: ACTIVE" and "100 Gb/sec (4X EDR)".
        link.state = files
            .text(&path("state"))
            .and_then(|state| state.rsplit(' ').next())
            .map(str::to_lowercase);
        let gbit = files
            .text(&path("rate"))
            .and_then(|rate| crate::read::parse::decimal(rate.split(' ').next()?.as_bytes()));
        // A port that is down states the lowest rate there is.
        link.speed_mbit = gbit
            .filter(|_| link.state.as_deref() != Some("down"))
            .map(|gbit| (gbit * 1000.0) as u64);
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    fn summary(tree: &Tree) -> Vec<String> {
        let describe = |link: Link| {
            format!(
                "{} {} {:?}",
                link.name.unwrap(),
                link.state.unwrap_or_default(),
                link.speed_mbit
            )
        };
        tree.read::<Reader>()
            .unwrap()
            .into_iter()
            .map(describe)
            .collect()
    }

    #[test]
    fn hardware_is_listed_and_virtual_interfaces_only_in_its_absence() {
        let tree = Tree::new(&[
            ("sys/class/net/lo/type", "772"),
            ("sys/class/net/veth0/speed", "10000"),
            ("sys/class/net/veth0/operstate", "up"),
        ]);
        assert_eq!(summary(&tree), ["veth0 up Some(10000)"]);
        let files = [
            ("net/eno1/device/x", ""),
            ("net/eno1/operstate", "down\n"),
            ("net/eno1/speed", "-1\n"),
            ("infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n"),
            ("infiniband/mlx5_0/ports/1/rate", "2.5 Gb/sec (1X SDR)\n"),
            ("infiniband/mlx5_0/ports/2/state", "1: DOWN\n"),
            ("infiniband/mlx5_0/ports/2/rate", "10 Gb/sec (4X SDR)\n"),
        ];
        files
            .iter()
            .for_each(|(path, content)| tree.write(&format!("sys/class/{path}"), content));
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
