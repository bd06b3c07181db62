//! The kernels that are written in vector instructions, once for each instruction set.
#![allow(unsafe_code)]

use std::hint::black_box;

/// A triad works in blocks of this many doubles. Its slices must hold whole blocks, and be aligned
/// to the size of one.
pub(super) const BLOCK: usize = 32;

/// An instruction set that this processor has. Only [`InstructionSet::available`] makes one, which
/// is why its kernels are safe to call.
#[derive(Clone, Copy)]
pub(super) struct InstructionSet(&'static Kernels);

/// The methods of [`InstructionSet`] describe these functions.
struct Kernels {
    name: &'static str,
    flops: unsafe fn(u32) -> Option<f64>,
    triad: unsafe fn(&mut [f64], &[f64], &[f64], f64, bool),
}

/// Defines `KERNELS` from the intrinsics of one instruction set.
///
/// `lanes` is the number of doubles in a vector. `chains` is the number of independent sums that
/// `flops` keeps: enough to hide the latency of `fma`, and few enough to stay in registers.
macro_rules! kernels {
    (
        name: $name:literal,
        features: $features:literal,
        lanes: $lanes:literal,
        chains: $chains:literal,
        splat: $splat:ident,
        load: $load:ident,
        store: $store:ident,
        stream: $stream:ident,
        fence: $fence:expr,
        fma: |$a:ident, $b:ident, $c:ident| $fma:expr,
    ) => {
        pub(super) const KERNELS: Kernels = Kernels {
            name: $name,
            flops,
            triad,
        };

        const VECTOR_BYTES: usize = size_of::<f64>() * $lanes;

        /// Chain number `n` starts at `n`. Each round multiplies it by 1 and adds 3.
        #[target_feature(enable = $features)]
        fn flops(rounds: u32) -> Option<f64> {
            let $b = $splat(black_box(1.0));
            let $c = $splat(black_box(3.0));
            let starts: [f64; $chains] = std::array::from_fn(|start| start as f64);
            let mut chains = black_box(starts).map(|start| $splat(start));
            for _ in 0..rounds {
                for chain in &mut chains {
                    let $a = *chain;
                    *chain = $fma;
                }
            }

            let is_right = chains.into_iter().enumerate().all(|(start, chain)| {
                // Room for two vectors always holds one that is aligned.
                let mut room = [[0.0; $lanes]; 2];
                let room = room.as_flattened_mut();
                let aligned = room.as_ptr().align_offset(VECTOR_BYTES);
                let lanes = &mut room[aligned..][..$lanes];
                // SAFETY: `lanes` is one aligned vector long.
                unsafe { $store(lanes.as_mut_ptr(), chain) };

                let expected = start as f64 + 3.0 * f64::from(rounds);
                lanes.iter().all(|lane| *lane == expected)
            });
            is_right.then_some(f64::from(rounds) * f64::from(2 * $chains * $lanes))
        }

        #[target_feature(enable = $features)]
        fn triad(out: &mut [f64], added: &[f64], scaled: &[f64], factor: f64, streams: bool) {
            for slice in [&*out, added, scaled] {
                assert!(slice.as_ptr().addr().is_multiple_of(VECTOR_BYTES));
            }
            let (out, _) = out.as_chunks_mut::<BLOCK>();
            let (added, _) = added.as_chunks::<BLOCK>();
            let (scaled, _) = scaled.as_chunks::<BLOCK>();

            let $b = $splat(factor);
            for (out, (added, scaled)) in out.iter_mut().zip(added.iter().zip(scaled)) {
                for lane in (0..BLOCK).step_by($lanes) {
                    // SAFETY: a whole vector lies at `lane` in each block, and the blocks are
                    // aligned.
                    unsafe {
                        let $a = $load(scaled.as_ptr().add(lane));
                        let $c = $load(added.as_ptr().add(lane));
                        let target = out.as_mut_ptr().add(lane);
                        if streams {
                            $stream(target, $fma)
                        } else {
                            $store(target, $fma)
                        }
                    }
                }
            }
            $fence;
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod sse2 {
    use std::arch::x86_64::*;

    use super::{BLOCK, Kernels, black_box};

    kernels! {
        name: "sse2",
        features: "sse2",
        lanes: 2,
        chains: 14,
        splat: _mm_set1_pd,
        load: _mm_load_pd,
        store: _mm_store_pd,
        stream: _mm_stream_pd,
        fence: _mm_sfence(),
        fma: |a, b, c| _mm_add_pd(_mm_mul_pd(a, b), c),
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::{BLOCK, Kernels, black_box};

    kernels! {
        name: "avx2",
        features: "avx2,fma",
        lanes: 4,
        chains: 12,
        splat: _mm256_set1_pd,
        load: _mm256_load_pd,
        store: _mm256_store_pd,
        stream: _mm256_stream_pd,
        fence: _mm_sfence(),
        fma: |a, b, c| _mm256_fmadd_pd(a, b, c),
    }
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::*;

    use super::{BLOCK, Kernels, black_box};

    kernels! {
        name: "avx512",
        features: "avx512f",
        lanes: 8,
        chains: 16,
        splat: _mm512_set1_pd,
        load: _mm512_load_pd,
        store: _mm512_store_pd,
        stream: _mm512_stream_pd,
        fence: _mm_sfence(),
        fma: |a, b, c| _mm512_fmadd_pd(a, b, c),
    }
}

// ARM cores notice by themselves when stores may bypass the caches, so `stream` is a plain store.
#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::*;

    use super::{BLOCK, Kernels, black_box};

    kernels! {
        name: "neon",
        features: "neon",
        lanes: 2,
        chains: 24,
        splat: vdupq_n_f64,
        load: vld1q_f64,
        store: vst1q_f64,
        stream: vst1q_f64,
        fence: {},
        fma: |a, b, c| vfmaq_f64(c, a, b),
    }
}

/// The kernels for any other architecture: what the compiler makes of plain code.
mod plain {
    use super::{Kernels, black_box};

    pub(super) const KERNELS: Kernels = Kernels {
        name: "plain",
        flops,
        triad,
    };

    const CHAINS: usize = 24;

    fn flops(rounds: u32) -> Option<f64> {
        let factor = black_box(1.0);
        let addend = black_box(3.0);
        let mut chains = black_box([0.0_f64; CHAINS]);
        for _ in 0..rounds {
            for chain in &mut chains {
                *chain = *chain * factor + addend;
            }
        }
        let is_right = chains == [3.0 * f64::from(rounds); CHAINS];
        is_right.then_some((2 * CHAINS) as f64 * f64::from(rounds))
    }

    fn triad(out: &mut [f64], added: &[f64], scaled: &[f64], factor: f64, _streams: bool) {
        for (out, (added, scaled)) in out.iter_mut().zip(added.iter().zip(scaled)) {
            *out = added + factor * scaled;
        }
    }
}

impl InstructionSet {
    /// The sets that this processor has, narrowest first.
    pub(super) fn available() -> Vec<Self> {
        #[allow(unused_mut, reason = "other architectures add nothing")]
        let mut sets = vec![Self(&plain::KERNELS)];
        #[cfg(target_arch = "x86_64")]
        {
            sets.push(Self(&sse2::KERNELS));
            if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
                sets.push(Self(&avx2::KERNELS));
            }
            if is_x86_feature_detected!("avx512f") {
                sets.push(Self(&avx512::KERNELS));
            }
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("neon") {
            sets.push(Self(&neon::KERNELS));
        }
        sets
    }

    pub(super) fn widest() -> Self {
        Self::available().pop().unwrap_or(Self(&plain::KERNELS))
    }

    pub(super) fn name(self) -> &'static str {
        self.0.name
    }

    /// Multiplies and adds in registers. Returns the number of operations, or `None` if a sum came
    /// out wrong.
    pub(super) fn flops(self, rounds: u32) -> Option<f64> {
        // SAFETY: `available` found the instruction set.
        unsafe { (self.0.flops)(rounds) }
    }

    /// Computes `out = added + factor * scaled`. With `streams`, the stores bypass the caches.
    pub(super) fn triad(
        self,
        out: &mut [f64],
        added: &[f64],
        scaled: &[f64],
        factor: f64,
        streams: bool,
    ) {
        // SAFETY: `available` found the instruction set.
        unsafe { (self.0.triad)(out, added, scaled, factor, streams) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::benchmark::memory::Region;

    #[test]
    fn every_instruction_set_here_sums_right() {
        for set in InstructionSet::available() {
            assert!(set.flops(1000) >= Some(48_000.0), "{}", set.name());
        }
    }

    #[test]
    fn every_instruction_set_here_computes_the_triad_right() {
        const LENGTH: usize = 2 * BLOCK;
        for set in InstructionSet::available() {
            for streams in [false, true] {
                let mut region = Region::new(3 * LENGTH * size_of::<f64>()).unwrap();
                let items = region.items::<f64>();
                for (index, item) in items.iter_mut().enumerate() {
                    *item = index as f64;
                }
                let (out, inputs) = items.split_at_mut(LENGTH);
                let (added, scaled) = inputs.split_at(LENGTH);

                set.triad(out, added, scaled, 2.0, streams);
                for (index, sum) in out.iter().enumerate() {
                    assert_eq!(*sum, (5 * LENGTH + 3 * index) as f64, "{}", set.name());
                }
            }
        }
    }
}
