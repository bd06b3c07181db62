//! Finds the OpenCL device that is a given card. OpenCL orders its devices in a way of its own, so
//! only a UUID or a PCI address will do.

use std::env;

use super::error::GpuBenchError;
use crate::gpu::{PciAddress, Vendor};
use crate::opencl::{self, Device};
use crate::shared_library::LoadError;

/// The variables by which a driver is told to hide cards.
const HIDING_VARIABLES: [&str; 3] = [
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
];

/// What to measure.
#[derive(Debug, Clone)]
pub enum Target {
    Card {
        vendor: Vendor,
        uuid: String,
        pci_address: Option<PciAddress>,
    },
    /// The first device of a registered driver whose name holds this text. It need not be a GPU.
    DeviceNamed(String),
}

pub(super) fn find(target: &Target) -> Result<Device, GpuBenchError> {
    match target {
        Target::Card {
            vendor,
            uuid,
            pci_address,
        } => find_card(*vendor, uuid, *pci_address),
        Target::DeviceNamed(text) => find_named(text),
    }
}

/// The vendor's own library comes first. It needs neither a loader nor a file in /etc, and a
/// registered driver of a third party may have the same card and be slower.
fn find_card(
    vendor: Vendor,
    uuid: &str,
    address: Option<PciAddress>,
) -> Result<Device, GpuBenchError> {
    let library = match vendor {
        Vendor::Nvidia => "libnvidia-opencl.so.1",
        Vendor::Amd => "libamdocl64.so",
    };
    let own_devices = opencl::devices_of_driver(library);
    if let Ok(devices) = &own_devices
        && let Some(device) = only_match(devices, uuid, address)
    {
        return Ok(device);
    }
    let registered = opencl::registered_devices().unwrap_or_default();
    if let Some(device) = only_match(&registered, uuid, address) {
        return Ok(device);
    }

    let what_is_missing = match own_devices {
        Err(error @ LoadError::StaticBuild(_)) => error.to_string(),
        Err(error) => format!("{error}; {}", provider(vendor)),
        Ok(devices) => why_not_among(library, &devices),
    };
    Err(GpuBenchError::Unreachable(what_is_missing))
}

/// The device with the UUID, or else the one at the address. The partitions of one chip share an
/// address, and then none is taken.
fn only_match(devices: &[Device], uuid: &str, address: Option<PciAddress>) -> Option<Device> {
    let has_uuid = |device: &&Device| device.uuid().is_some_and(|own| is_same_uuid(own, uuid));
    if let Some(device) = devices.iter().find(has_uuid) {
        return Some(*device);
    }
    let address = address?;
    let at_address: Vec<_> = devices
        .iter()
        .filter(|device| device.is_at(address))
        .collect();
    match at_address[..] {
        [device] => Some(*device),
        _ => None,
    }
}

/// NVIDIA's tools spell the 16 bytes in hexadecimal. AMD's driver gives the 16 digits as text.
fn is_same_uuid(bytes: [u8; 16], uuid: &str) -> bool {
    let digits = uuid.trim_start_matches("GPU-").replace('-', "");
    let in_hexadecimal = format!("{:032x}", u128::from_be_bytes(bytes));
    digits.eq_ignore_ascii_case(&in_hexadecimal) || digits.as_bytes() == bytes
}

fn provider(vendor: Vendor) -> &'static str {
    match vendor {
        Vendor::Nvidia => {
            "it comes with the driver; a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility"
        }
        Vendor::Amd => "it is in ROCm's package rocm-opencl",
    }
}

fn why_not_among(library: &str, devices: &[Device]) -> String {
    let mut variables = HIDING_VARIABLES.iter();
    if let Some(variable) = variables.find(|name| env::var_os(name).is_some()) {
        format!("{library} does not list it, and {variable} is set")
    } else if devices.is_empty() {
        format!("{library} lists no device; this user may lack access to /dev/nvidia* or /dev/kfd")
    } else {
        format!("{library} lists no device with its UUID or its PCI address")
    }
}

fn find_named(text: &str) -> Result<Device, GpuBenchError> {
    let devices = opencl::registered_devices()
        .map_err(|error| GpuBenchError::Unreachable(error.to_string()))?;
    if let Some(device) = devices.iter().find(|device| device.name().contains(text)) {
        return Ok(*device);
    }
    let names: Vec<_> = devices.iter().map(Device::name).collect();
    let listing = format!("the devices are [{}]", names.join(", "));
    Err(GpuBenchError::Unreachable(listing))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_vendors_uuid_is_recognised() {
        let bytes = 0x0f3e0000_aaaa_bbbb_cccc_00000000002a_u128.to_be_bytes();
        assert!(is_same_uuid(
            bytes,
            "GPU-0f3e0000-aaaa-bbbb-cccc-00000000002a"
        ));
        assert!(!is_same_uuid(
            bytes,
            "GPU-0f3e0000-aaaa-bbbb-cccc-00000000002b"
        ));
        assert!(is_same_uuid(*b"79ccd55167a2124a", "GPU-79ccd55167a2124a"));
        assert!(!is_same_uuid([0; 16], "0"));
    }
}
