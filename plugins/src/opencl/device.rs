//! What an OpenCL device says of itself.

use std::ptr::null_mut;

use bytemuck::Pod;
use opencl_sys::cl_icd::_cl_icd_dispatch;
use opencl_sys::{
    CL_DEVICE_GLOBAL_MEM_SIZE, CL_DEVICE_MAX_COMPUTE_UNITS, CL_DEVICE_MAX_MEM_ALLOC_SIZE,
    CL_DEVICE_NAME, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, CL_DEVICE_PCI_BUS_ID_NV,
    CL_DEVICE_PCI_BUS_INFO_KHR, CL_DEVICE_PCI_SLOT_ID_NV, CL_DEVICE_TOPOLOGY_AMD, CL_DEVICE_TYPE,
    CL_DEVICE_TYPE_CPU, CL_DEVICE_UUID_KHR, cl_device_id, cl_device_info, cl_platform_id,
};

use super::error::{OpenClError, call};
use crate::gpu::PciAddress;

/// NVIDIA's drivers answer this, though the registry of OpenCL does not list it.
const CL_DEVICE_PCI_DOMAIN_ID_NV: cl_device_info = 0x400a;

#[derive(Clone, Copy)]
pub(crate) struct Device {
    pub(super) table: &'static _cl_icd_dispatch,
    pub(super) platform: cl_platform_id,
    pub(super) id: cl_device_id,
}

impl Device {
    pub(crate) fn name(&self) -> String {
        let bytes: [u8; 256] = self.info(CL_DEVICE_NAME).unwrap_or([0; 256]);
        let name = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(name).into_owned()
    }

    pub(crate) fn uuid(&self) -> Option<[u8; 16]> {
        self.info(CL_DEVICE_UUID_KHR).ok()
    }

    /// Whether the device is at `address`, by the standard's extension or else by a vendor's own.
    pub(crate) fn is_at(&self, address: PciAddress) -> bool {
        let PciAddress {
            domain,
            bus,
            device,
            function,
        } = address;
        if let Ok(own) = self.info::<[u32; 4]>(CL_DEVICE_PCI_BUS_INFO_KHR) {
            return own == [domain, bus, device, function];
        }
        if let Ok(own_bus) = self.info::<u32>(CL_DEVICE_PCI_BUS_ID_NV)
            && let Ok(slot) = self.info::<u32>(CL_DEVICE_PCI_SLOT_ID_NV)
        {
            let own_domain = self.info::<u32>(CL_DEVICE_PCI_DOMAIN_ID_NV).ok();
            return own_domain.is_none_or(|own| own == domain)
                && [own_bus, slot >> 3, slot & 7] == [bus, device, function];
        }
        // AMD's structure ends in the bus, the device and the function. It has no domain.
        match self.info::<[u8; 24]>(CL_DEVICE_TOPOLOGY_AMD) {
            Ok([.., own_bus, own_device, own_function]) => {
                [own_bus, own_device, own_function].map(u32::from) == [bus, device, function]
            }
            Err(_) => false,
        }
    }

    pub(crate) fn is_cpu(&self) -> Result<bool, OpenClError> {
        Ok(self.info::<u64>(CL_DEVICE_TYPE)? & CL_DEVICE_TYPE_CPU != 0)
    }

    pub(crate) fn compute_units(&self) -> Result<u32, OpenClError> {
        self.info(CL_DEVICE_MAX_COMPUTE_UNITS)
    }

    /// How many floats one instruction works on. It is 1 for a GPU.
    pub(crate) fn vector_width(&self) -> Result<u32, OpenClError> {
        self.info(CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT)
    }

    pub(crate) fn memory_bytes(&self) -> Result<u64, OpenClError> {
        self.info(CL_DEVICE_GLOBAL_MEM_SIZE)
    }

    pub(crate) fn largest_buffer_bytes(&self) -> Result<u64, OpenClError> {
        self.info(CL_DEVICE_MAX_MEM_ALLOC_SIZE)
    }

    fn info<T: Pod>(&self, name: cl_device_info) -> Result<T, OpenClError> {
        let mut value = T::zeroed();
        let place = (&raw mut value).cast();
        // SAFETY: the driver writes at most the size that it is told, and any bytes are a `T`.
        unsafe {
            call!(
                self.table,
                clGetDeviceInfo(self.id, name, size_of::<T>(), place, null_mut())
            )?;
        }
        Ok(value)
    }
}
