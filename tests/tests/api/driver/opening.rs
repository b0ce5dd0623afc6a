//! Finding the driver, its symbols and its GPU.

use std::ffi::CString;
use std::process::Command;
use std::{env, fs};

use deltastep::{Device, Error, Version};
use deltastep_stand_in::{Board, CALLER_SYMBOLS, HOST_SYMBOLS};
use deltastep_tests::{StandIn, options_for};

use super::assert_works;
use crate::errors::assert_refused;

#[test]
fn a_driver_with_only_the_symbols_of_cuda_11_4_opens() {
    let stand_in = StandIn::without(Board::ORIN, CALLER_SYMBOLS);
    assert_works(&stand_in.open().unwrap());
}

#[test]
fn a_missing_symbol_is_named() {
    for symbol in HOST_SYMBOLS {
        let stand_in = StandIn::without(Board::ORIN, &[symbol]);
        assert_refused!(stand_in.open(), MissingSymbol { name: symbol });
    }
}

/// The loader reads its path once, as a process starts, so the test runs again in a child.
#[test]
fn the_driver_is_found_by_its_versioned_name_alone() {
    const NAME: &str = "driver::opening::the_driver_is_found_by_its_versioned_name_alone";
    const IS_CHILD: &str = "DELTASTEP_TEST_CHILD";
    if env::var_os(IS_CHILD).is_some() {
        let device = Device::cuda(0).unwrap();
        assert_works(&device);
        return println!("stepped on {device}");
    }
    let stand_in = StandIn::new(Board::ORIN);
    let child = Command::new(env::current_exe().unwrap())
        .args(["--exact", "--nocapture", NAME])
        .env(IS_CHILD, "1")
        .env("LD_LIBRARY_PATH", stand_in.folder())
        .output()
        .unwrap();
    let has_stepped = String::from_utf8_lossy(&child.stdout).contains("on cuda:0 (Stand-in)");
    assert!(child.status.success() && has_stepped, "{child:?}");
}

#[test]
fn without_a_driver_the_error_is_typed_and_the_cpu_still_works() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("libcuda.so.1");
    let path = CString::new(file.as_os_str().as_encoded_bytes()).unwrap();
    let open = || Device::cuda_with(options_for(&path, 0)).err();
    assert!(matches!(open(), Some(Error::DriverNotFound { .. })));
    // A container that was started without its GPU has an empty file there.
    fs::write(&file, "").unwrap();
    assert!(matches!(open(), Some(Error::DriverNotFound { .. })));
    assert_works(&Device::cpu());
}

#[test]
fn a_gpu_that_does_not_exist_is_refused_with_the_count() {
    let stand_in = StandIn::new(Board::ORIN);
    for (gpus, ordinal) in [(0, 0), (1, 1), (2, 7), (2, 1 << 32)] {
        stand_in.pose_as(Board { gpus, ..Board::ORIN });
        let outcome = Device::cuda_with(options_for(stand_in.path(), ordinal));
        assert_refused!(outcome, NoSuchDevice { ordinal: ordinal, count: gpus });
    }
    let second = Device::cuda_with(options_for(stand_in.path(), 1)).unwrap();
    assert_eq!(second.to_string(), "cuda:1 (Stand-in)");
}

#[test]
fn a_device_reports_what_its_driver_says() {
    let stand_in = StandIn::new(Board { driver_version: 12060, sm_count: 16, ..Board::ORIN });
    let device = stand_in.open().unwrap();
    let gpu = device.gpu().unwrap();
    assert_eq!((gpu.name(), gpu.ordinal, gpu.architecture, gpu.sm_count), ("Stand-in", 0, 87, 16));
    assert_eq!((gpu.clock_khz, gpu.memory_bytes, gpu.l2_bytes), (1_020_000, 8 << 30, 2 << 20));
    assert_eq!(gpu.driver_version, Version { major: 12, minor: 6 });
    assert!(gpu.integrated && gpu.mapped_memory && gpu.cooperative_launch && !gpu.watchdog);
    assert_eq!((Device::cpu().to_string().as_str(), Device::cpu().gpu()), ("cpu", None));
}
