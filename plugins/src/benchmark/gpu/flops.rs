//! Peak single-precision arithmetic: multiply-adds in registers.

use std::time::Duration;

use super::error::GpuBenchError;
use super::timing;
use crate::benchmark::figure::Figure;
use crate::opencl::{Argument, Device, Queue};

const SOURCE: &str = include_str!("flops.cl");
// These are as in the source.
const CHAINS: u32 = 16;
const STEPS_PER_ROUND: u32 = 8;
const DISTINCT_STARTS: usize = 256;

/// Many times what a unit runs at once, so that the last wave of items is a small part of all.
const ITEMS_PER_COMPUTE_UNIT: usize = 16_384;
/// A launch cannot be interrupted, so it is kept short for the sake of a job or a desktop.
const LAUNCH_TIME: Duration = Duration::from_millis(10);
/// Up to here, every sum is below 2^24 and so is exact.
const MAX_ROUNDS: u32 = 1 << 16;

#[allow(unsafe_code)]
pub(super) fn measure(queue: &Queue, device: Device) -> Result<Figure, GpuBenchError> {
    let width = match device.vector_width()? {
        width @ (2 | 4 | 8 | 16) => width as usize,
        _ => 1,
    };
    let [kernel] = queue.compile(&(vector_definitions(width) + SOURCE), [c"flops"])?;
    let items = device.compute_units()?.max(1) as usize * ITEMS_PER_COMPUTE_UNIT;
    let sums = queue.buffer(items * width)?;
    let launch = |rounds| {
        let one = Argument::Float(1.0);
        let arguments = [Argument::Array(&sums), one, one, Argument::Count(rounds)];
        // SAFETY: these are the kernel's arguments, and `sums` has a vector for each item.
        Ok::<_, GpuBenchError>(unsafe { queue.run(&kernel, &arguments, items) }?)
    };

    // The first launch may include the compiler's last steps.
    let mut rounds = 1;
    launch(rounds)?;
    while rounds < MAX_ROUNDS && launch(rounds)? < LAUNCH_TIME {
        rounds *= 2;
    }
    let steps = f64::from(rounds * STEPS_PER_ROUND * CHAINS) * (items * width) as f64;
    let figure = timing::figure("flops", "GFLOP/s", 2.0 * steps, || launch(rounds))?;

    let mut values = vec![0.0; items * width];
    queue.read(&sums, 0, &mut values)?;
    for (index, value) in values.into_iter().enumerate() {
        if value != expected_sum(index / width, index % width, rounds) {
            return Err(GpuBenchError::WrongResult("a sum is off"));
        }
    }
    Ok(figure)
}

/// Defines the type `floats`, and `LANES`, which is the vector 0, 1, 2 and so on.
fn vector_definitions(width: usize) -> String {
    let suffix = if width > 1 {
        width.to_string()
    } else {
        String::new()
    };
    let lanes: Vec<_> = (0..width).map(|lane| format!("{lane}.0f")).collect();
    let lanes = lanes.join(", ");
    format!("typedef float{suffix} floats;\n#define LANES (floats)({lanes})\n")
}

fn expected_sum(item: usize, lane: usize, rounds: u32) -> f32 {
    let first_chain = (item % DISTINCT_STARTS + lane) as u32 + rounds * STEPS_PER_ROUND;
    (0..CHAINS).map(|chain| first_chain + chain).sum::<u32>() as f32
}
