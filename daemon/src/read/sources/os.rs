//! The distribution, the kernel, and what they run in.

use rollcall_schemas::Section;
use rollcall_schemas::model::Os;
use rollcall_support::text::excerpt;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{ANSWERS, Needs, ReadRequest, Source};

/// Where a hypervisor leaves its name.
const FIRMWARE: [&str; 5] = [
    "sys/hypervisor/type",
    "sys/class/dmi/id/product_name",
    "sys/class/dmi/id/sys_vendor",
    "proc/device-tree/hypervisor/compatible",
    "proc/sysinfo",
];
/// What stands there, in lower case, and the name to report.
const HYPERVISORS: [(&str, &str); 11] = [
    ("kvm", "kvm"),
    ("qemu", "qemu"),
    ("openstack", "kvm"),
    ("vmware", "vmware"),
    ("virtualbox", "virtualbox"),
    ("xen", "xen"),
    ("virtual machine", "hyper-v"),
    ("amazon ec2", "amazon"),
    ("google compute engine", "google"),
    ("parallels", "parallels"),
    ("z/vm", "z/vm"),
];
const CONTAINERS: [(&str, &str); 3] = [
    (".dockerenv", "docker"),
    ("run/.containerenv", "podman"),
    (".singularity.d", "apptainer"),
];

#[derive(Default)]
pub(crate) struct Reader;

impl Source for Reader {
    type Value = Os;
    const NAME: &'static str = "os";
    const NEEDED_BY: Needs = &[
        (&[Section::Capability], max_age::SLOW),
        (ANSWERS, max_age::RARE),
    ];

    fn read(&mut self, files: &mut Files, _: &ReadRequest, os: &mut Os) -> Result<(), ReadError> {
        let short = |text: &str| excerpt(text, 200);
        os.name = ["etc/os-release", "usr/lib/os-release"]
            .iter()
            .find_map(|path| {
                let name = files
                    .text(path)?
                    .lines()
                    .find_map(|line| line.strip_prefix("PRETTY_NAME="))?;
                Some(short(name.trim().trim_matches(['"', '\''])))
            });
        os.kernel = files.text("proc/sys/kernel/osrelease").map(short);
        os.virtualisation = FIRMWARE.iter().find_map(|path| {
            let text = files.text(path)?.to_lowercase();
            HYPERVISORS
                .iter()
                .find(|(sign, _)| text.contains(sign))
                .map(|(_, name)| (*name).to_owned())
        });
        let marked = CONTAINERS
            .iter()
            .find(|(marker, _)| files.exists(marker))
            .map(|(_, name)| (*name).to_owned());
        os.container = files.text("run/systemd/container").map(short).or(marked);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn each_fact_is_found_or_absent() {
        let files = [
            (
                "usr/lib/os-release",
                "NAME=x\nPRETTY_NAME=\"Rocky Linux 9.4\"\n",
            ),
            ("proc/sys/kernel/osrelease", "5.14.0\n"),
            ("sys/class/dmi/id/sys_vendor", "VMware, Inc.\n"),
            (".dockerenv", ""),
        ];
        let os = Tree::new(&files).read::<Reader>().unwrap();
        assert_eq!(
            [os.name, os.kernel, os.virtualisation, os.container].map(Option::unwrap),
            ["Rocky Linux 9.4", "5.14.0", "vmware", "docker"]
        );
        assert_eq!(Tree::new(&[]).read::<Reader>().unwrap(), Os::default());
    }
}
