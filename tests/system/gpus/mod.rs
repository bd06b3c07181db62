//! GPUs, through stand-ins for NVIDIA's libraries. The benchmarks' kernels run for real, on PoCL.

mod benchmarks;
mod jobs;
mod nvml;
