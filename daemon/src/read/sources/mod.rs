//! The sources: one file each. Each also has a line in the list in `sample/readings.rs`.

pub(crate) mod address;
pub(crate) mod cgroup;
pub(crate) mod claims;
pub(crate) mod cpuinfo;
pub(crate) mod diskstats;
pub(crate) mod drain;
pub(crate) mod kernel;
pub(crate) mod links;
pub(crate) mod loadavg;
pub(crate) mod meminfo;
pub(crate) mod mountinfo;
pub(crate) mod mounts;
pub(crate) mod net;
pub(crate) mod os;
pub(crate) mod pids;
pub(crate) mod pressure;
pub(crate) mod stat;
pub(crate) mod thermal;
pub(crate) mod topology;
pub(crate) mod uptime;
pub(crate) mod users;
pub(crate) mod vmstat;
pub(crate) mod zfs;
