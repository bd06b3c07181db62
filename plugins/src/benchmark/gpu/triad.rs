//! The bandwidth of a GPU's memory: `a = b + 3c`, on arrays that are larger than its caches.

use super::error::GpuBenchError;
use super::timing;
use crate::benchmark::figure::Figure;
use crate::opencl::{Argument, Buffer, Device, Queue};

const SOURCE: &str = include_str!("triad.cl");
// These are as in the source.
const PERIOD_OF_B: usize = 1021;
const PERIOD_OF_C: usize = 509;
const FACTOR: f32 = 3.0;

/// The three arrays together are six times the largest cache of any card, which has 256 MiB.
const MAX_ARRAY_BYTES: u64 = 512 << 20;
/// An array takes at most one part in so many of a small card's memory.
const PARTS_OF_MEMORY: u64 = 8;
/// The arrays are a multiple of this many floats long, and are checked in pieces of that size.
const PIECE: usize = 1 << 20;

const ON_A_GPU: Vectors = Vectors {
    width: 4,
    definitions: "typedef float4 floats;\n#define STORE(value, place) (*(place) = (value))\n",
};
/// A CPU would read each line of the result before writing it, which the figure does not count.
const ON_A_CPU: Vectors = Vectors {
    width: 16,
    definitions: "typedef float16 floats;\n#define STORE __builtin_nontemporal_store\n",
};

struct Vectors {
    width: usize,
    definitions: &'static str,
}

#[allow(unsafe_code)]
pub(super) fn measure(queue: &Queue, device: Device) -> Result<Figure, GpuBenchError> {
    let vectors = if device.is_cpu()? { ON_A_CPU } else { ON_A_GPU };
    let source = [vectors.definitions, SOURCE].concat();
    let [fill, triad] = queue.compile(&source, [c"fill", c"triad"])?;

    let length = array_length(device)?;
    let buffers = [
        queue.buffer(length)?,
        queue.buffer(length)?,
        queue.buffer(length)?,
    ];
    let [a, b, c] = buffers.each_ref().map(Argument::Array);
    // SAFETY: these are the kernel's arguments, and each array has a float for each item.
    unsafe { queue.run(&fill, &[a, b, c], length) }?;

    let bytes_moved = (buffers.len() * length * size_of::<f32>()) as f64;
    let figure = timing::figure("triad", "GB/s", bytes_moved, || {
        let arguments = [a, b, c, Argument::Float(FACTOR)];
        // SAFETY: these are the kernel's arguments, and each array has a vector for each item.
        Ok(unsafe { queue.run(&triad, &arguments, length / vectors.width) }?)
    })?;
    check(queue, &buffers[0], length)?;
    Ok(figure)
}

fn array_length(device: Device) -> Result<usize, GpuBenchError> {
    let bytes = MAX_ARRAY_BYTES
        .min(device.memory_bytes()? / PARTS_OF_MEMORY)
        .min(device.largest_buffer_bytes()?);
    let pieces = bytes as usize / size_of::<f32>() / PIECE;
    Ok(pieces.max(1) * PIECE)
}

fn check(queue: &Queue, results: &Buffer, length: usize) -> Result<(), GpuBenchError> {
    let mut values = vec![0.0; PIECE];
    for first in (0..length).step_by(PIECE) {
        queue.read(results, first, &mut values)?;
        for (index, value) in (first..).zip(&values) {
            let expected = (index % PERIOD_OF_B) as f32 + FACTOR * (index % PERIOD_OF_C) as f32;
            if *value != expected {
                return Err(GpuBenchError::WrongResult("an element of the triad is off"));
            }
        }
    }
    Ok(())
}
