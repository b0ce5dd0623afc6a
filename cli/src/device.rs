//! The `--device` and `--threads` options.

use std::str::FromStr;
use std::thread;

use clap::builder::RangedU64ValueParser;
use deltastep::{Capacity, Device};

use crate::console;
use crate::failure::Failure;
use crate::pool::Pool;

/// Far above any GPU; the device then holds the option to its own count.
pub const MAX_SMS: usize = 4096;

// Where the user wants the work done. A doc comment here would become the command's help text.
#[derive(Clone, Copy, clap::Args)]
pub struct Choice {
    /// Where to run; auto takes the first GPU if there is one, else the CPU
    #[arg(long, global = true, default_value = "auto", value_name = "auto|cpu|cuda[:N]")]
    pub device: DeviceChoice,

    /// Threads for work on the CPU [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = one_to(Capacity::MAX_THREADS))]
    pub threads: Option<usize>,
}

/// Parses a count of at most `max`.
pub fn one_to(max: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=max as u64)
}

/// A device, with the threads that work on it is shared among.
pub struct Processor {
    pub device: Device,
    /// On a GPU, only the calling thread.
    pub pool: Pool,
}

impl Choice {
    /// Opens the device, for work that has at most `jobs` pieces to share among threads.
    pub fn open(self, jobs: usize) -> Result<Processor, Failure> {
        let device = self.device.open()?.device;
        Ok(match device.gpu() {
            Some(_) => Processor { device, pool: Pool::new(1) },
            None => self.cpu(jobs),
        })
    }

    /// The CPU, whichever device was asked for.
    pub fn cpu(self, jobs: usize) -> Processor {
        let cores = || thread::available_parallelism().map_or(1, usize::from);
        let threads = self.threads.unwrap_or_else(cores).min(jobs).min(Capacity::MAX_THREADS);
        let pool = Pool::new(threads);
        if pool.count() < threads {
            console::note(format_args!("the system allows {} of {threads} threads", pool.count()));
        }
        Processor { device: Device::cpu(), pool }
    }
}

impl Processor {
    /// The CPU with the calling thread alone.
    #[cfg(test)]
    pub fn plain_cpu() -> Self {
        Self { device: Device::cpu(), pool: Pool::new(1) }
    }

    /// `capacity`, with room for the threads.
    pub fn fit(&self, capacity: Capacity) -> Capacity {
        capacity.with_threads(self.pool.count())
    }

    /// The size of the pieces in which it best takes so many tokens. A GPU needs enough for all its SMs, and
    /// the CPU's are to stay in its cache.
    pub fn piece_tokens(&self, tokens: usize) -> usize {
        tokens.clamp(1, if self.device.gpu().is_some() { 256 } else { 32 })
    }
}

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
