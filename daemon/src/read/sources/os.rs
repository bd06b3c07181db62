//! The distribution, the kernel's release, and the hypervisor or container that they run in.

use rollcall_schemas::Section;
use rollcall_schemas::model::Os;
use rollcall_support::text::excerpt;

use crate::read::files::{Files, ReadError};
use crate::read::max_age;
use crate::read::source::{ANSWERS, Needs, ReadRequest, Source};

const MAX_NAME_CHARS: usize = 200;

/// The files in which a hypervisor leaves its name.
const HYPERVISOR_FILES: [&str; 5] = [
    "sys/hypervisor/type",
    "sys/class/dmi/id/product_name",
    "sys/class/dmi/id/sys_vendor",
    "proc/device-tree/hypervisor/compatible",
    "proc/sysinfo",
];
/// What those files hold under each hypervisor, in lower case, and the name to report for it.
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
/// The file that each container runtime leaves in a container, and the name to report for it.
const CONTAINERS: [(&str, &str); 4] = [
    ("run/secrets/kubernetes.io", "kubernetes"),
    (".dockerenv", "docker"),
    ("run/.containerenv", "podman"),
    (".singularity.d", "apptainer"),
];

/// How /proc/version ends under gVisor, whatever its own version is.
const GVISOR_BUILD: &str = "#1 SMP Sun Jan 10 15:06:54 PST 2016";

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
        os.name = distribution(files, "etc/os-release")
            .or_else(|| distribution(files, "usr/lib/os-release"));
        os.kernel = files.text("proc/sys/kernel/osrelease").map(shortened);
        os.virtualisation = HYPERVISOR_FILES
            .iter()
            .find_map(|path| hypervisor(files, path));
        os.container = container(files);
        Ok(())
    }
}

fn shortened(name: &str) -> String {
    excerpt(name, MAX_NAME_CHARS)
}

/// The distribution that the os-release file at `path` names.
fn distribution(files: &mut Files, path: &str) -> Option<String> {
    let mut lines = files.text(path)?.lines();
    let quoted = lines.find_map(|line| line.strip_prefix("PRETTY_NAME="))?;
    Some(shortened(quoted.trim().trim_matches(['"', '\''])))
}

/// The hypervisor that the file at `path` names.
fn hypervisor(files: &mut Files, path: &str) -> Option<String> {
    let text = files.text(path)?.to_lowercase();
    let (_, name) = HYPERVISORS
        .into_iter()
        .find(|(sign, _)| text.contains(sign))?;
    Some(name.to_owned())
}

/// Whether /proc/loadavg holds constants, as it does under gVisor and WSL 1. The kernels of WSL 2
/// are real, and have `microsoft` in lower case.
pub(crate) fn has_made_up_load(os: &Os) -> bool {
    let kernel = os.kernel.as_deref().unwrap_or_default();
    os.container.as_deref() == Some("gvisor") || kernel.ends_with("-Microsoft")
}

/// gVisor, or the container runtime that systemd names, or else the one that has left its file.
pub(crate) fn container(files: &mut Files) -> Option<String> {
    let version = files.text("proc/version").unwrap_or_default();
    if version.ends_with(GVISOR_BUILD) {
        return Some("gvisor".into());
    }
    let marked = CONTAINERS
        .into_iter()
        .find(|(marker, _)| files.exists(marker));
    match files.text("run/systemd/container") {
        Some(name) => Some(shortened(name)),
        None => marked.map(|(_, name)| name.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Tree;

    #[test]
    fn each_fact_is_found_or_absent() {
        let os_release = "NAME=x\nPRETTY_NAME=\"Rocky Linux 9.4\"\n";
        let tree = Tree::new(&[
            ("usr/lib/os-release", os_release),
            ("proc/sys/kernel/osrelease", "5.14.0\n"),
            ("sys/class/dmi/id/sys_vendor", "VMware, Inc.\n"),
            (".dockerenv", ""),
        ]);
        let os = tree.read::<Reader>().unwrap();
        assert_eq!(os.name.unwrap(), "Rocky Linux 9.4");
        assert_eq!(os.kernel.unwrap(), "5.14.0");
        assert_eq!(os.virtualisation.unwrap(), "vmware");
        assert_eq!(os.container.unwrap(), "docker");

        assert_eq!(Tree::new(&[]).read::<Reader>().unwrap(), Os::default());
    }
}
