//! Compiles kernels for one device, and runs them one after another.

use std::ffi::CStr;
use std::ptr::{null, null_mut};
use std::time::Duration;

use opencl_sys::{
    CL_CONTEXT_PLATFORM, CL_MEM_READ_WRITE, CL_PROFILING_COMMAND_END, CL_PROFILING_COMMAND_START,
    CL_PROGRAM_BUILD_LOG, CL_QUEUE_PROFILING_ENABLE, CL_TRUE, cl_command_queue, cl_context,
    cl_context_properties, cl_event, cl_kernel, cl_mem, cl_profiling_info, cl_program,
};
use rollcall_support::text::excerpt;

use super::device::Device;
use super::error::{OpenClError, call, create};

/// A device that is ready for work.
pub(crate) struct Queue {
    device: Device,
    context: cl_context,
    queue: cl_command_queue,
}

pub(crate) struct Kernel(cl_kernel);

/// An array of floats in the device's memory.
pub(crate) struct Buffer(cl_mem);

/// An argument of a kernel.
#[derive(Clone, Copy)]
pub(crate) enum Argument<'a> {
    Array(&'a Buffer),
    Float(f32),
    Count(u32),
}

impl Queue {
    pub(crate) fn on(device: Device) -> Result<Self, OpenClError> {
        let platform = device.platform as cl_context_properties;
        let properties = [CL_CONTEXT_PLATFORM, platform, 0];
        // SAFETY: the properties end in 0, and one device is passed as one.
        unsafe {
            let ids = &raw const device.id;
            let context = create!(
                device.table,
                clCreateContext(properties.as_ptr(), 1, ids, None, null_mut())
            )?;
            let queue = create!(
                device.table,
                clCreateCommandQueue(context, device.id, CL_QUEUE_PROFILING_ENABLE)
            )?;
            Ok(Self {
                device,
                context,
                queue,
            })
        }
    }

    /// Compiles `source`, and returns its kernels with these names.
    pub(crate) fn compile<const N: usize>(
        &self,
        source: &str,
        names: [&CStr; N],
    ) -> Result<[Kernel; N], OpenClError> {
        let table = self.device.table;
        let mut start = source.as_ptr().cast();
        let length = source.len();
        // SAFETY: one source is passed with its length, and the other strings end in a zero.
        unsafe {
            let program = create!(
                table,
                clCreateProgramWithSource(self.context, 1, &raw mut start, &raw const length)
            )?;
            let ids = &raw const self.device.id;
            let built = call!(
                table,
                clBuildProgram(program, 1, ids, c"".as_ptr(), None, null_mut())
            );
            if let Err(error) = built {
                return Err(self.compilers_words(program).unwrap_or(error));
            }

            let mut kernels = [const { Kernel(null_mut()) }; N];
            for (kernel, name) in kernels.iter_mut().zip(names) {
                kernel.0 = create!(table, clCreateKernel(program, name.as_ptr()))?;
            }
            Ok(kernels)
        }
    }

    fn compilers_words(&self, program: cl_program) -> Option<OpenClError> {
        let mut log = vec![0_u8; 1 << 16];
        // SAFETY: the driver writes at most the size that it is told.
        let read = unsafe {
            call!(
                self.device.table,
                clGetProgramBuildInfo(
                    program,
                    self.device.id,
                    CL_PROGRAM_BUILD_LOG,
                    log.len(),
                    log.as_mut_ptr().cast(),
                    null_mut(),
                )
            )
        };
        read.ok()?;
        let log = CStr::from_bytes_until_nul(&log).ok()?.to_string_lossy();
        let first_line = log.lines().find(|line| !line.trim().is_empty())?;
        Some(OpenClError::NotCompiled(excerpt(first_line, 150)))
    }

    /// An array of `length` floats, whose values are not yet set.
    pub(crate) fn buffer(&self, length: usize) -> Result<Buffer, OpenClError> {
        let bytes = length * size_of::<f32>();
        // SAFETY: no memory of the host is passed.
        let memory = unsafe {
            create!(
                self.device.table,
                clCreateBuffer(self.context, CL_MEM_READ_WRITE, bytes, null_mut())
            )?
        };
        Ok(Buffer(memory))
    }

    /// Runs `kernel` on `items` work items, and returns the time that the device took by its own
    /// clock. So a host that is busy does not lower a figure.
    ///
    /// # Safety
    ///
    /// The arguments must be those of the kernel, and its arrays long enough for the items. On a
    /// CPU, the kernel writes to this process's memory.
    pub(crate) unsafe fn run(
        &self,
        kernel: &Kernel,
        arguments: &[Argument<'_>],
        items: usize,
    ) -> Result<Duration, OpenClError> {
        let table = self.device.table;
        let mut event = null_mut();
        // SAFETY: each argument is passed with its own size. The caller vouches for the rest.
        unsafe {
            for (index, argument) in (0..).zip(arguments) {
                let (size, place) = match argument {
                    Argument::Array(array) => (size_of::<cl_mem>(), (&raw const array.0).cast()),
                    Argument::Float(value) => (size_of::<f32>(), (&raw const *value).cast()),
                    Argument::Count(value) => (size_of::<u32>(), (&raw const *value).cast()),
                };
                call!(table, clSetKernelArg(kernel.0, index, size, place))?;
            }
            call!(
                table,
                clEnqueueNDRangeKernel(
                    self.queue,
                    kernel.0,
                    1,
                    null(),
                    &raw const items,
                    null(),
                    0,
                    null(),
                    &raw mut event,
                )
            )?;
            call!(table, clFinish(self.queue))?;
        }
        let start_ns = self.moment_ns(event, CL_PROFILING_COMMAND_START)?;
        let end_ns = self.moment_ns(event, CL_PROFILING_COMMAND_END)?;
        Ok(Duration::from_nanos(end_ns.saturating_sub(start_ns)))
    }

    fn moment_ns(&self, event: cl_event, moment: cl_profiling_info) -> Result<u64, OpenClError> {
        let mut nanoseconds = 0_u64;
        let place = (&raw mut nanoseconds).cast();
        // SAFETY: the driver writes at most the size that it is told.
        unsafe {
            call!(
                self.device.table,
                clGetEventProfilingInfo(event, moment, size_of::<u64>(), place, null_mut())
            )?;
        }
        Ok(nanoseconds)
    }

    /// Fills `values` from `buffer`, starting at its float number `first`.
    pub(crate) fn read(
        &self,
        buffer: &Buffer,
        first: usize,
        values: &mut [f32],
    ) -> Result<(), OpenClError> {
        // SAFETY: the call blocks, writes the size of `values`, and checks the range in `buffer`.
        unsafe {
            call!(
                self.device.table,
                clEnqueueReadBuffer(
                    self.queue,
                    buffer.0,
                    CL_TRUE,
                    first * size_of::<f32>(),
                    size_of_val(values),
                    values.as_mut_ptr().cast(),
                    0,
                    null(),
                    null_mut(),
                )
            )
        }
    }
}
