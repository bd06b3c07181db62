//! The ways in which a GPU's benchmark can fail.

use crate::opencl::OpenClError;

/// Why a GPU gave no figures.
#[derive(Debug, thiserror::Error)]
pub enum GpuBenchError {
    /// No OpenCL device is the card. This holds what is missing.
    #[error("OpenCL does not reach it: {0}")]
    Unreachable(String),
    /// The message starts with the words by which any plug-in reports this to its host.
    #[error("wrong result: {0}; suspect the card")]
    WrongResult(&'static str),
    #[error("the OpenCL driver's clock does not run")]
    NoClock,
    #[error(transparent)]
    OpenCl(#[from] OpenClError),
}
