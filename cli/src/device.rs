//! The `--device` option.

use std::str::FromStr;

use deltastep::Device;

use crate::console;
use crate::failure::Failure;

/// The device that the user asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    /// The first GPU if it opens, else the CPU.
    Auto,
    /// The CPU. The driver is never loaded.
    Cpu,
    /// The GPU of this ordinal, or nothing.
    Cuda(usize),
}

/// An open device.
pub struct Opened {
    /// Where the work runs.
    pub device: Device,
    /// Why `auto` ended on the CPU, if it did.
    pub fallback: Option<deltastep::Error>,
}

impl DeviceChoice {
    /// Opens the device, and tells the user if `auto` fell back.
    pub fn open(self) -> Result<Opened, Failure> {
        let (device, fallback) = match self {
            Self::Cpu => (Device::cpu(), None),
            Self::Cuda(ordinal) => match Device::cuda(ordinal) {
                Ok(gpu) => (gpu, None),
                Err(error) => {
                    return Err(Failure::Input(format!("cannot use cuda:{ordinal}: {error}")));
                }
            },
            Self::Auto => match Device::cuda(0) {
                Ok(gpu) => (gpu, None),
                Err(error) => {
                    console::note(format_args!("running on the CPU: {error}"));
                    (Device::cpu(), Some(error))
                }
            },
        };
        Ok(Opened { device, fallback })
    }
}

impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            _ => text
                .strip_prefix("cuda:")
                .and_then(|ordinal| ordinal.parse().ok())
                .map(Self::Cuda)
                .ok_or("expected auto, cpu, cuda or cuda:N, where N counts from 0"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuda_takes_an_ordinal_or_means_the_first() {
        assert_eq!("cuda".parse(), Ok(DeviceChoice::Cuda(0)));
        assert_eq!("cuda:3".parse(), Ok(DeviceChoice::Cuda(3)));
        for text in ["", "gpu", "cuda:", "cuda:-1", "cuda0", "cpu:0"] {
            assert!(text.parse::<DeviceChoice>().is_err(), "{text}");
        }
    }
}
