//! How a call of OpenCL fails.

use opencl_sys::{CL_SUCCESS, cl_int};

/// A driver has refused something.
#[derive(Debug, thiserror::Error)]
pub enum OpenClError {
    #[error("the OpenCL driver lacks {0}")]
    NoFunction(&'static str),
    #[error("{function} failed with OpenCL's error {code}")]
    Failed {
        function: &'static str,
        code: cl_int,
    },
    #[error("the OpenCL driver cannot compile the kernel: {0}")]
    NotCompiled(String),
}

pub(super) fn check(function: &'static str, code: cl_int) -> Result<(), OpenClError> {
    match code {
        CL_SUCCESS => Ok(()),
        _ => Err(OpenClError::Failed { function, code }),
    }
}

/// Calls a function of a driver's table that returns its error code.
macro_rules! call {
    ($table:expr, $function:ident($($argument:expr),* $(,)?)) => {
        match $table.$function {
            Some(function) => {
                $crate::opencl::error::check(stringify!($function), function($($argument),*))
            }
            None => Err($crate::opencl::error::OpenClError::NoFunction(stringify!($function))),
        }
    };
}

/// Calls a function of a driver's table that returns an object. The last argument, which takes the
/// error code, is added here.
macro_rules! create {
    ($table:expr, $function:ident($($argument:expr),* $(,)?)) => {
        match $table.$function {
            Some(function) => {
                let mut code = opencl_sys::CL_SUCCESS;
                let object = function($($argument,)* &raw mut code);
                $crate::opencl::error::check(stringify!($function), code).map(|()| object)
            }
            None => Err($crate::opencl::error::OpenClError::NoFunction(stringify!($function))),
        }
    };
}

pub(super) use {call, create};
