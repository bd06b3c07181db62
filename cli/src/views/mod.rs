//! The ways to look at nodes.
//!
//! A view is a list of columns, from which come its table, its CSV and its sort keys. To add a
//! view, define it in a file here, and name it in one or both of the lists below.

mod cell;
mod claims;
pub mod details;
mod gpus;
mod jobs;
mod links;
mod overview;
mod resources;
mod slurm;
mod speed;
pub mod table;
pub mod totals;
mod view;

pub use self::cell::{Cell, sort};
pub use self::slurm::SLURM;
pub use self::view::{Column, NAME, Row, STATE, View};

/// The views of `status --view`.
pub const STATUS_VIEWS: &[View] = &[
    resources::SUMMARY,
    resources::LOAD,
    resources::MEMORY,
    resources::NET,
    resources::DISK,
    jobs::JOBS,
    speed::SPEED,
    gpus::GPU,
    links::LINKS,
    SLURM,
];

/// The views of `top`, in the order of its tabs. The last has a tab only where Slurm is asked.
pub const TOP_VIEWS: &[View] = &[
    overview::OVERVIEW,
    resources::LOAD,
    resources::MEMORY,
    resources::NET,
    resources::DISK,
    gpus::GPU,
    speed::SPEED,
    jobs::JOBS,
    SLURM,
];
