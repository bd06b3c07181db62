//! The benchmarks of one GPU, through OpenCL. They use its ordinary arithmetic in single precision,
//! and not its tensor cores.

mod error;
mod flops;
mod selection;
mod timing;
mod triad;

pub use self::error::GpuBenchError;
pub use self::selection::Target;
use super::figure::Figure;
use crate::opencl::Queue;

/// The name by which users ask for these benchmarks.
pub const SUITE: &str = "gpu";
/// The exit code of `rollcall-bench` for a card that OpenCL does not reach.
pub const EXIT_UNREACHABLE: u8 = 4;

/// Measures `flops` and `triad`. Call it once in a process, which must then exit, since nothing
/// that the driver has made is released.
pub fn measure(target: &Target) -> Result<Vec<Figure>, GpuBenchError> {
    let device = selection::find(target)?;
    let queue = Queue::on(device)?;
    Ok(vec![
        flops::measure(&queue, device)?,
        triad::measure(&queue, device)?,
    ])
}
