//! The devices that a test runs on.

use std::any::Any;
use std::ffi::CStr;
use std::ops::Deref;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use deltastep::{CudaOptions, Device};
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;
use deltastep_stand_in::Board;

use crate::{Layer, StandIn};

/// Makes each function, which takes a `&Device` or a `&Target`, a module of tests: one for each
/// device in the groups that are named.
///
/// | Group | Devices |
/// |---|---|
/// | `cpu` | the CPU with its quickest bodies, and with the plain ones |
/// | `plain` | the second of those alone |
/// | `stand_in` | the stand-in driver, as a Thor and as an Orin that cannot map memory |
/// | `mapped` | the first of those alone |
/// | `gpu` | the GPU, as it opens by default |
/// | `older_images` | the GPU with the kernels of an Orin, and of a Xavier |
/// | `unmapped` | the GPU without mapped memory |
/// | `op_by_op` | the stand-in and the GPU without cooperative launches |
/// | `gpu_alone` | the GPU with each kernel image, while no other test uses it |
#[macro_export]
macro_rules! test_on {
    ($groups:tt: $($name:ident),+ $(,)?) => {
        $($crate::test_on!(@module $name $groups);)+
    };
    (@module $name:ident [$($group:ident),+]) => {
        mod $name {
            use $crate::Target;
            $($crate::test_on!(@$group $name);)+
        }
    };
    (@cpu $name:ident) => {
        $crate::test_on!(@test $name cpu Target::cpu());
        $crate::test_on!(@plain $name);
    };
    (@plain $name:ident) => {
        $crate::test_on!(@test $name plain Target::plain());
    };
    (@stand_in $name:ident) => {
        $crate::test_on!(@test $name stand_in Target::stand_in(true));
        $crate::test_on!(@test $name stand_in_unmapped Target::stand_in(false));
    };
    (@mapped $name:ident) => {
        $crate::test_on!(@test $name stand_in Target::stand_in(true));
    };
    (@gpu $name:ident) => {
        $crate::test_on!(@ignored $name gpu gpu Newest);
    };
    (@older_images $name:ident) => {
        $crate::test_on!(@ignored $name gpu_sm_87 gpu Sm87);
        $crate::test_on!(@ignored $name gpu_sm_72 gpu Sm72);
    };
    (@unmapped $name:ident) => {
        $crate::test_on!(@ignored $name gpu_unmapped gpu Unmapped);
    };
    (@op_by_op $name:ident) => {
        $crate::test_on!(@test $name stand_in_op_by_op Target::stand_in_op_by_op());
        $crate::test_on!(@ignored $name gpu_op_by_op gpu OpByOp);
    };
    (@gpu_alone $name:ident) => {
        $crate::test_on!(@ignored $name gpu gpu_alone Newest);
        $crate::test_on!(@ignored $name gpu_sm_87 gpu_alone Sm87);
        $crate::test_on!(@ignored $name gpu_sm_72 gpu_alone Sm72);
    };
    (@test $name:ident $test:ident $target:expr) => {
        #[test]
        fn $test() {
            super::$name(&$target);
        }
    };
    (@ignored $name:ident $test:ident $open:ident $path:ident) => {
        #[test]
        #[ignore = "needs a GPU"]
        fn $test() {
            super::$name(&Target::$open($crate::GpuPath::$path));
        }
    };
}

/// A way to open the GPU.
#[derive(Clone, Copy, Debug)]
pub enum GpuPath {
    /// By default.
    Newest,
    /// With no newer kernels than an Orin's.
    Sm87,
    /// With the kernels of a Xavier.
    Sm72,
    /// Without mapped memory.
    Unmapped,
    /// Without cooperative launches.
    OpByOp,
}

/// Each is opened once, since the driver takes seconds to compile an image.
static GPUS: [OnceLock<Arc<Device>>; 5] = [const { OnceLock::new() }; 5];

static GPU_USERS: RwLock<()> = RwLock::new(());

/// A device for one test. It derefs to the [`Device`].
pub struct Target {
    device: Arc<Device>,
    /// Dropped after the device, when it checks that nothing is left.
    stand_in: Option<StandIn>,
    _gpu_turn: Option<Box<dyn Any>>,
}

impl Target {
    /// The CPU executor.
    pub fn cpu() -> Self {
        Self { device: Arc::new(Device::cpu()), stand_in: None, _gpu_turn: None }
    }

    /// The CPU executor with the plain bodies, which are the GPU's kernels.
    pub fn plain() -> Self {
        let (_, device) = Device::each_cpu().next().unwrap();
        Self { device: Arc::new(device), stand_in: None, _gpu_turn: None }
    }

    /// A new stand-in driver.
    pub fn stand_in(mapped_memory: bool) -> Self {
        let board = if mapped_memory { Board::THOR } else { Board::ORIN };
        Self::posing_as(Board { mapped_memory, ..board })
    }

    /// A new stand-in driver that has no cooperative launch.
    pub fn stand_in_op_by_op() -> Self {
        Self::posing_as(Board { cooperative_launch: false, ..Board::ORIN })
    }

    fn posing_as(board: Board) -> Self {
        let stand_in = StandIn::new(board);
        let device = Arc::new(stand_in.open().unwrap());
        Self { device, stand_in: Some(stand_in), _gpu_turn: None }
    }

    /// GPU 0, which other tests may be using. Panics if there is none.
    pub fn gpu(path: GpuPath) -> Self {
        let turn = GPU_USERS.read().unwrap_or_else(PoisonError::into_inner);
        Self { device: open(path), stand_in: None, _gpu_turn: Some(Box::new(turn)) }
    }

    /// GPU 0, with no other test beside: their calls could break a capture, and their kernels would
    /// keep launches from following each other closely.
    pub fn gpu_alone(path: GpuPath) -> Self {
        let turn = GPU_USERS.write().unwrap_or_else(PoisonError::into_inner);
        Self { device: open(path), stand_in: None, _gpu_turn: Some(Box::new(turn)) }
    }

    /// Its stand-in driver, if it has one.
    pub fn as_stand_in(&self) -> Option<&StandIn> {
        self.stand_in.as_ref()
    }

    /// The driver's library.
    pub fn driver(&self) -> &CStr {
        self.stand_in.as_ref().map_or(c"libcuda.so.1", StandIn::path)
    }
}

impl Deref for Target {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}

fn open(path: GpuPath) -> Arc<Device> {
    let options = CudaOptions::new(0);
    let (options, newest_image) = match path {
        GpuPath::Newest => (options, 90),
        GpuPath::Sm87 => (options.with_max_architecture(87), 87),
        GpuPath::Sm72 => (options.with_max_architecture(72), 72),
        GpuPath::Unmapped => (options.without_mapped_memory(), 90),
        GpuPath::OpByOp => (options.without_cooperative_launch(), 90),
    };
    let device = GPUS[path as usize].get_or_init(|| {
        let device = Device::cuda_with(options).expect("this test needs a GPU");
        // The first set-up loads the image, which must be the one that the test's name promises.
        let layer = Layer::seeded(Config::kda(1, 4), &mut Rng::new(0));
        let limit = device.gpu().unwrap().architecture.min(newest_image);
        let expected = [90, 87, 72].into_iter().find(|&image| image <= limit);
        assert_eq!(layer.on(&device, 1).kernel_architecture(), expected);
        Arc::new(device)
    });
    Arc::clone(device)
}
