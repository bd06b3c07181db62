//! The kernels that are written in vector instructions, once for each instruction set.
#![allow(unsafe_code)]

use std::hint::black_box;

/// The length of a triad's slices must be a multiple of this, and they must be aligned to as many doubles.
pub(crate) const BLOCK: usize = 32;

/// An instruction set that this processor has. Only [`Vector::available`] makes one.
#[derive(Clone, Copy)]
pub(crate) struct Vector(&'static Kernels);

struct Kernels {
    name: &'static str,
    flops: unsafe fn(u32) -> Option<f64>,
    triad: unsafe fn(&mut [f64], &[f64], &[f64], f64, bool),
}

/// `chains` must be enough to hide the latency of `fma`, and few enough to stay in registers.
macro_rules! kernels {
    ($module:ident, $features:literal, $arch:ident, lanes: $lanes:literal, chains: $chains:literal,
     splat: $splat:ident, load: $load:ident, store: $store:ident, stream: $stream:ident, fence: $fence:expr,
     fma: |$a:ident, $b:ident, $c:ident| $fma:expr) => {
        mod $module {
            use std::arch::$arch::*;

            use super::{BLOCK, Kernels, black_box};

            pub(super) const KERNELS: Kernels = Kernels {
                name: stringify!($module),
                flops,
                triad,
            };

            #[target_feature(enable = $features)]
            fn flops(rounds: u32) -> Option<f64> {
                let ($b, $c) = ($splat(black_box(1.0)), $splat(black_box(3.0)));
                let mut chains =
                    black_box::<[f64; $chains]>(std::array::from_fn(|first| first as f64))
                        .map(|first| $splat(first));
                for _ in 0..rounds {
                    for chain in &mut chains {
                        let $a = *chain;
                        *chain = $fma;
                    }
                }
                let is_right = chains.into_iter().enumerate().all(|(first, chain)| {
                    let mut lanes = [[0.0; $lanes]; 2];
                    let lanes = lanes.as_flattened_mut();
                    let skipped = lanes.as_ptr().align_offset(8 * $lanes);
                    let lanes = &mut lanes[skipped..][..$lanes];
                    // SAFETY: `lanes` is one aligned vector long.
                    unsafe { $store(lanes.as_mut_ptr(), chain) };
                    lanes
                        .iter()
                        .all(|lane| *lane == first as f64 + 3.0 * f64::from(rounds))
                });
                is_right.then_some(f64::from(rounds) * f64::from(2 * $chains * $lanes))
            }

            #[target_feature(enable = $features)]
            fn triad(
                out: &mut [f64],
                added: &[f64],
                scaled: &[f64],
                factor: f64,
                past_caches: bool,
            ) {
                assert!(
                    [&*out, added, scaled]
                        .iter()
                        .all(|slice| slice.as_ptr().addr().is_multiple_of(8 * $lanes))
                );
                let $b = $splat(factor);
                let inputs = added
                    .as_chunks::<BLOCK>()
                    .0
                    .iter()
                    .zip(scaled.as_chunks::<BLOCK>().0);
                for (out, (added, scaled)) in out.as_chunks_mut::<BLOCK>().0.iter_mut().zip(inputs)
                {
                    for lane in (0..BLOCK).step_by($lanes) {
                        // SAFETY: a whole vector lies at `lane` in each block, and the blocks are aligned.
                        unsafe {
                            let ($a, $c) = (
                                $load(scaled.as_ptr().add(lane)),
                                $load(added.as_ptr().add(lane)),
                            );
                            let place = out.as_mut_ptr().add(lane);
                            if past_caches {
                                $stream(place, $fma)
                            } else {
                                $store(place, $fma)
                            }
                        }
                    }
                }
                $fence;
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
kernels!(sse2, "sse2", x86_64, lanes: 2, chains: 14,
    splat: _mm_set1_pd, load: _mm_load_pd, store: _mm_store_pd, stream: _mm_stream_pd, fence: _mm_sfence(),
    fma: |a, b, c| _mm_add_pd(_mm_mul_pd(a, b), c));
#[cfg(target_arch = "x86_64")]
kernels!(avx2, "avx2,fma", x86_64, lanes: 4, chains: 12,
    splat: _mm256_set1_pd, load: _mm256_load_pd, store: _mm256_store_pd, stream: _mm256_stream_pd, fence: _mm_sfence(),
    fma: |a, b, c| _mm256_fmadd_pd(a, b, c));
#[cfg(target_arch = "x86_64")]
kernels!(avx512, "avx512f", x86_64, lanes: 8, chains: 16,
    splat: _mm512_set1_pd, load: _mm512_load_pd, store: _mm512_store_pd, stream: _mm512_stream_pd, fence: _mm_sfence(),
    fma: |a, b, c| _mm512_fmadd_pd(a, b, c));
// ARM cores notice by themselves when stores may pass the caches.
#[cfg(target_arch = "aarch64")]
kernels!(neon, "neon", aarch64, lanes: 2, chains: 24,
    splat: vdupq_n_f64, load: vld1q_f64, store: vst1q_f64, stream: vst1q_f64, fence: {},
    fma: |a, b, c| vfmaq_f64(c, a, b));

/// For other architectures: what the compiler makes of plain code.
const PLAIN: Kernels = Kernels {
    name: "plain",
    flops: |rounds| {
        let (factor, addend) = black_box((1.0, 3.0));
        let mut chains = black_box([0.0_f64; 24]);
        (0..rounds).for_each(|_| {
            chains
                .iter_mut()
                .for_each(|chain| *chain = *chain * factor + addend)
        });
        (chains == [3.0 * f64::from(rounds); 24]).then_some(48.0 * f64::from(rounds))
    },
    triad: |out, added, scaled, factor, _| {
        out.iter_mut()
            .zip(added.iter().zip(scaled))
            .for_each(|(out, (added, scaled))| *out = added + factor * scaled);
    },
};

impl Vector {
    /// Narrowest first.
    pub(crate) fn available() -> Vec<Self> {
        let sets = [
            (true, &PLAIN),
            #[cfg(target_arch = "x86_64")]
            (true, &sse2::KERNELS),
            #[cfg(target_arch = "x86_64")]
            (
                is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
                &avx2::KERNELS,
            ),
            #[cfg(target_arch = "x86_64")]
            (is_x86_feature_detected!("avx512f"), &avx512::KERNELS),
            #[cfg(target_arch = "aarch64")]
            (
                std::arch::is_aarch64_feature_detected!("neon"),
                &neon::KERNELS,
            ),
        ];
        sets.into_iter()
            .filter(|(is_there, _)| *is_there)
            .map(|(_, kernels)| Self(kernels))
            .collect()
    }

    pub(crate) fn widest() -> Self {
        Self::available().pop().unwrap_or(Self(&PLAIN))
    }

    pub(crate) fn name(self) -> &'static str {
        self.0.name
    }

    /// Multiplies and adds in registers. Gives the number of operations, if the sums came out right.
    pub(crate) fn flops(self, rounds: u32) -> Option<f64> {
        // SAFETY: `available` found the instruction set.
        unsafe { (self.0.flops)(rounds) }
    }

    /// `out = added + factor * scaled`.
    pub(crate) fn triad(
        self,
        out: &mut [f64],
        added: &[f64],
        scaled: &[f64],
        factor: f64,
        past_caches: bool,
    ) {
        // SAFETY: `available` found the instruction set.
        unsafe { (self.0.triad)(out, added, scaled, factor, past_caches) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Region;

    #[test]
    fn every_instruction_set_here_computes_right() {
        for (vector, past_caches) in Vector::available()
            .into_iter()
            .flat_map(|vector| [(vector, false), (vector, true)])
        {
            assert!(vector.flops(1000) >= Some(48_000.0), "{}", vector.name());
            let mut region = Region::new(3 * 64 * 8).unwrap();
            region
                .items()
                .iter_mut()
                .enumerate()
                .for_each(|(place, item)| *item = place as f64);
            let (out, inputs) = region.items::<f64>().split_at_mut(64);
            vector.triad(out, &inputs[..64], &inputs[64..], 2.0, past_caches);
            assert!(
                out.iter()
                    .enumerate()
                    .all(|(place, sum)| *sum == (320 + 3 * place) as f64),
                "{}",
                vector.name()
            );
        }
    }
}
