//! Loads a private copy of the stand-in driver, and steers it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::path::Path;
use std::{env, fs, thread};

use deltastep::{CudaOptions, Device, Error};
use deltastep_stand_in::{Board, HOST_SYMBOLS, Report};
use libloading::Library;
use tempfile::TempDir;

const LAUNCH_EX: &str = "cuLaunchKernelEx";
const LAUNCH_EX_SINCE: u32 = 11080;

/// A machine with a stand-in driver. When dropped, it fails the test if the driver was misused or
/// anything was not given back.
pub struct StandIn {
    library: Library,
    path: CString,
    folder: TempDir,
}

impl StandIn {
    /// The calls that take no resource. What is not here counts as allocating, so a new call has to
    /// be judged.
    pub const HARMLESS_CALLS: [&str; 13] = [
        "cuCtxGetCurrent",
        "cuCtxPushCurrent_v2",
        "cuCtxPopCurrent_v2",
        "cuLaunchCooperativeKernel",
        "cuLaunchKernel",
        "cuLaunchKernelEx",
        "cuMemcpyHtoDAsync_v2",
        "cuMemcpyDtoHAsync_v2",
        "cuMemcpyDtoDAsync_v2",
        "cuMemsetD8Async",
        "cuEventQuery",
        "cuEventRecord",
        "cuEventElapsedTime",
    ];

    /// A status that fails one launch, and leaves the context sound.
    pub const OUT_OF_RESOURCES: i32 = 701;

    /// With all the symbols of the board's driver version.
    pub fn new(board: Board) -> Self {
        Self::without(board, &[])
    }

    /// With these symbols taken out of the file.
    pub fn without(board: Board, symbols: &[&str]) -> Self {
        // Cargo puts it beside the test binary, where files are also sure to be allowed to run.
        let built = env::current_exe().unwrap().with_file_name("libdeltastep_stand_in.so");
        let mut file = fs::read(&built).unwrap_or_else(|why| panic!("{}: {why}", built.display()));
        let too_new = (board.driver_version < LAUNCH_EX_SINCE).then_some(&LAUNCH_EX);
        symbols.iter().chain(too_new).for_each(|symbol| rename(&mut file, symbol));

        let folder = tempfile::tempdir_in(built.parent().unwrap()).unwrap();
        let path = folder.path().join("libcuda.so.1");
        fs::write(&path, file).unwrap();
        // SAFETY: it is our own library, and runs no code as it loads.
        let library = unsafe { Library::new(&path) }.unwrap();
        for symbol in symbols.iter().chain(too_new) {
            // SAFETY: the address is not used.
            let found = unsafe { library.get::<*const ()>(symbol.as_bytes()) };
            assert!(found.is_err(), "{symbol} is still exported");
        }
        let path = CString::new(path.into_os_string().into_encoded_bytes()).unwrap();
        let stand_in = Self { library, path, folder };
        stand_in.pose_as(board);
        stand_in
    }

    /// The library's file.
    pub fn path(&self) -> &CStr {
        &self.path
    }

    /// A folder that holds nothing but the library, as `libcuda.so.1`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The options that open its first GPU.
    pub fn options(&self) -> CudaOptions<'_> {
        options_for(&self.path, 0)
    }

    /// Opens its first GPU.
    pub fn open(&self) -> Result<Device, Error> {
        Device::cuda_with(self.options())
    }

    /// Changes what it reports and accepts, but not its symbols.
    pub fn pose_as(&self, board: Board) {
        // SAFETY: the export has this type.
        unsafe { self.control::<extern "C" fn(&Board)>("stand_in_pose_as")(&board) }
    }

    /// Lets `skip` calls of `symbol` through, and answers the next with `status`.
    pub fn fail(&self, symbol: &str, skip: u64, status: i32) {
        type Fail = unsafe extern "C" fn(*const c_char, u64, i32);
        let symbol = CString::new(symbol).unwrap();
        // SAFETY: the export has this type, and takes a C string.
        unsafe { self.control::<Fail>("stand_in_fail")(symbol.as_ptr(), skip, status) }
    }

    /// Fails every call in the context from now on, until that has been released.
    pub fn lose_context(&self) {
        // SAFETY: the export has this type.
        unsafe { self.control::<extern "C" fn()>("stand_in_lose_context")() }
    }

    /// Holds launches back, or runs those that are late and lets new ones through.
    pub fn hold_launches(&self, hold: bool) {
        // SAFETY: the export has this type.
        unsafe { self.control::<extern "C" fn(bool)>("stand_in_hold_launches")(hold) }
    }

    /// How often `symbol` has been called.
    pub fn calls(&self, symbol: &str) -> u64 {
        type Calls = unsafe extern "C" fn(*const c_char) -> u64;
        let symbol = CString::new(symbol).unwrap();
        // SAFETY: the export has this type, and takes a C string.
        unsafe { self.control::<Calls>("stand_in_calls")(symbol.as_ptr()) }
    }

    /// The host crate's calls during `work`, with the number of each.
    pub fn calls_during(&self, work: impl FnOnce()) -> BTreeMap<&'static str, u64> {
        let symbols = HOST_SYMBOLS.iter().chain([&LAUNCH_EX]);
        let before: Vec<_> = symbols.map(|&symbol| (symbol, self.calls(symbol))).collect();
        work();
        let counts = before.into_iter().map(|(symbol, count)| (symbol, self.calls(symbol) - count));
        counts.filter(|&(_, count)| count > 0).collect()
    }

    /// What it holds now.
    pub fn report(&self) -> Report {
        // SAFETY: the export has this type.
        unsafe { self.control::<extern "C" fn() -> Report>("stand_in_report")() }
    }

    /// Ends a test that leaks on purpose.
    pub fn forgive_leaks(self) {
        assert_eq!(self.report().violations, 0);
        fs::remove_dir_all(self.folder()).unwrap();
        std::mem::forget(self);
    }

    /// # Safety
    ///
    /// `F` is the type of the export.
    unsafe fn control<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the caller's contract.
        *unsafe { self.library.get(name.as_bytes()) }.unwrap()
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        let report = self.report();
        if !thread::panicking() {
            assert_eq!((report.violations, report.resources), (0, 0), "{report:?}");
        }
    }
}

/// Spoils the name in the table of dynamic symbols, which comes before any other in the file.
fn rename(file: &mut [u8], symbol: &str) {
    let entry = format!("\0{symbol}\0");
    let at = file.windows(entry.len()).position(|bytes| bytes == entry.as_bytes());
    file[at.unwrap_or_else(|| panic!("{symbol} is not exported")) + 1] = b'x';
}

/// GPU `ordinal` of the real driver, of a stand-in, or of a file that is no library.
pub fn options_for(driver: &CStr, ordinal: usize) -> CudaOptions<'_> {
    // SAFETY: the tests name no other library.
    unsafe { CudaOptions::new(ordinal).with_driver(driver) }
}
