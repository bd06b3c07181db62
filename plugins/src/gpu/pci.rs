//! Addresses on the PCI bus.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Where a device is on the PCI bus. It prints as the kernel names it in /sys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
    pub function: u32,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("expected a PCI address such as 0000:3b:00.0")]
pub struct PciAddressError;

impl FromStr for PciAddress {
    type Err = PciAddressError;

    /// Takes any case and any number of leading zeros, since the vendors differ in both.
    fn from_str(text: &str) -> Result<Self, PciAddressError> {
        let numbers = text.trim().split([':', '.']);
        let numbers: Vec<_> = numbers.map(|n| u32::from_str_radix(n, 16)).collect();
        match numbers[..] {
            [Ok(domain), Ok(bus), Ok(device), Ok(function)] => Ok(Self {
                domain,
                bus,
                device,
                function,
            }),
            _ => Err(PciAddressError),
        }
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            domain,
            bus,
            device,
            function,
        } = self;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nvidias_spelling_becomes_the_kernels() {
        let address: PciAddress = "00000000:3B:00.0".parse().unwrap();
        assert_eq!(address.to_string(), "0000:3b:00.0");
        assert_eq!("N/A".parse::<PciAddress>(), Err(PciAddressError));
    }
}
