//! The few calls of OpenCL that the GPU benchmarks need.
//!
//! A driver's library exports no function of OpenCL by name. Each object that it makes starts with
//! a pointer to a table of them, as the extension `cl_khr_icd` lays down, and the system's loader
//! does no more than call through that table. Many machines have the driver but no loader, and the
//! usual bindings need one. So this module calls through the table itself.
//!
//! An object is never released. The child that makes it measures one card, and exits.
#![allow(unsafe_code)]

mod device;
mod error;
mod platform;
mod queue;

pub(crate) use self::device::Device;
pub use self::error::OpenClError;
pub(crate) use self::platform::{devices_of_driver, registered_devices};
pub(crate) use self::queue::{Argument, Buffer, Queue};
