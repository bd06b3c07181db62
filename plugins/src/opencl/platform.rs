//! Finds the devices of all OpenCL drivers on this machine.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

use opencl_sys::cl_icd::{_cl_icd_dispatch, clGetPlatformIDs_t};
use opencl_sys::{CL_DEVICE_TYPE_ALL, CL_SUCCESS, cl_platform_id, cl_uint};

use super::device::Device;
use super::error::call;
use crate::shared_library::{self, LoadError};

/// The system's loader, which knows the drivers that /etc/OpenCL/vendors names.
const LOADER: &str = "libOpenCL.so.1";
const MAX_PLATFORMS: usize = 16;
const MAX_DEVICES: usize = 256;

type FunctionByName = unsafe extern "C" fn(*const c_char) -> *mut c_void;

/// The devices of the driver whose library has this file name.
pub(crate) fn devices_of_driver(name: &'static str) -> Result<Vec<Device>, LoadError> {
    let library = shared_library::load(name)?.library;
    // SAFETY: `cl_khr_icd` gives both functions these signatures, and a null pointer is `None`.
    let list_platforms = unsafe {
        let by_name = library
            .get::<FunctionByName>(b"clGetExtensionFunctionAddress\0")
            .map_err(LoadError::Refused)?;
        let address = by_name(c"clIcdGetPlatformIDsKHR".as_ptr());
        std::mem::transmute::<*mut c_void, clGetPlatformIDs_t>(address)
    };
    Ok(devices_of(list_platforms))
}

/// The devices of the drivers that the system's loader knows.
pub(crate) fn registered_devices() -> Result<Vec<Device>, LoadError> {
    let library = shared_library::load(LOADER)?.library;
    // SAFETY: the function has this signature in every version of OpenCL.
    let list_platforms = unsafe { library.get::<clGetPlatformIDs_t>(b"clGetPlatformIDs\0") };
    Ok(devices_of(*list_platforms.map_err(LoadError::Refused)?))
}

/// A driver that finds no card fails these calls, and so has no devices.
fn devices_of(list_platforms: clGetPlatformIDs_t) -> Vec<Device> {
    let Some(list_platforms) = list_platforms else {
        return Vec::new();
    };
    let mut platforms = [null_mut(); MAX_PLATFORMS];
    let mut count = 0;
    // SAFETY: the array has room for as many platforms as the call is told.
    let code = unsafe {
        list_platforms(
            MAX_PLATFORMS as cl_uint,
            platforms.as_mut_ptr(),
            &raw mut count,
        )
    };
    if code != CL_SUCCESS {
        return Vec::new();
    }
    let platforms = platforms.into_iter().take(count as usize);
    platforms.flat_map(devices_of_platform).collect()
}

fn devices_of_platform(platform: cl_platform_id) -> Vec<Device> {
    // SAFETY: a platform starts with a pointer to its driver's table, and the driver is never
    // unloaded. An old driver's table is shorter than the type, but only its first entries are read.
    let table = unsafe { &**platform.cast::<*const _cl_icd_dispatch>() };

    let mut ids = [null_mut(); MAX_DEVICES];
    let mut count = 0;
    // SAFETY: the array has room for as many devices as the call is told.
    let listed = unsafe {
        call!(
            table,
            clGetDeviceIDs(
                platform,
                CL_DEVICE_TYPE_ALL,
                MAX_DEVICES as cl_uint,
                ids.as_mut_ptr(),
                &raw mut count,
            )
        )
    };
    if listed.is_err() {
        return Vec::new();
    }
    let ids = ids.into_iter().take(count as usize);
    ids.map(|id| Device {
        table,
        platform,
        id,
    })
    .collect()
}
