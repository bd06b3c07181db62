//! Tells the file systems that answer at once from those that may keep a caller waiting.

use std::fs::File;
use std::path::Path;

/// The magic numbers of the file systems whose files the kernel makes up from memory.
const KERNEL_FILE_SYSTEMS: [u32; 4] = [
    0x0000_9fa0, // procfs
    0x6265_6572, // sysfs
    0x0027_e0eb, // cgroup
    0x6367_7270, // cgroup2
];

/// The magic numbers of local file systems, for which the kernel remembers that a name is missing.
const LOCAL_FILE_SYSTEMS: [u32; 6] = [
    0x0000_ef53, // ext4
    0x5846_5342, // XFS
    0x9123_683e, // Btrfs
    0x2fc1_2fc1, // ZFS
    0x0102_1994, // tmpfs
    0x794c_7630, // overlayfs
];

/// Whether the kernel makes `file` up from memory, so that reading it does not wait. That is not so
/// for a file that lxcfs has mounted over one in /proc.
pub(super) fn is_kernel_file(file: &File) -> bool {
    is_on_any(file, &KERNEL_FILE_SYSTEMS)
}

/// Whether `path`, which need not exist, would be on a local file system.
pub(super) fn is_local_path(path: &Path) -> bool {
    let mut directories_above = path.ancestors().skip(1);
    let nearest = directories_above.find_map(|directory| File::open(directory).ok());
    nearest.is_some_and(|directory| is_on_any(&directory, &LOCAL_FILE_SYSTEMS))
}

fn is_on_any(file: &File, magic_numbers: &[u32]) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|found| magic_numbers.contains(&(found.f_type as u32)))
}
