//! Every board is offered a kernel image that it can load.

use deltastep::{Capacity, Device};
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;
use deltastep_stand_in::Board;
use deltastep_tests::{Layer, Rig, StandIn, assert_same_bits};

use super::{assert_works, layer};
use crate::errors::assert_refused;

/// A driver's CUDA version, and the newest PTX that it loads.
type Release = (u32, [u32; 2]);

const JETPACK_5: Release = (11040, [7, 4]);
const JETPACK_6_0: Release = (12020, [8, 2]);
const JETPACK_6_2: Release = (12060, [8, 5]);
const JETPACK_7: Release = (13000, [9, 0]);
const EVERY_JETPACK: &[Release] = &[JETPACK_5, JETPACK_6_0, JETPACK_6_2, JETPACK_7];

fn board(architecture: u32, sm_count: u32, (driver_version, newest_ptx): Release) -> Board {
    Board { architecture, sm_count, driver_version, newest_ptx, ..Board::ORIN }
}

fn image_on(device: &Device) -> u32 {
    layer().on(device, 1).kernel_architecture().unwrap()
}

#[test]
fn every_board_loads_its_newest_image_at_the_first_try() {
    let boards: [(&str, u32, u32, &[Release], u32); 9] = [
        ("Xavier NX", 72, 6, &[JETPACK_5], 72),
        ("AGX Xavier", 72, 8, &[JETPACK_5], 72),
        ("Orin Nano with 4 SMs", 87, 4, EVERY_JETPACK, 87),
        ("Orin Nano and NX", 87, 8, EVERY_JETPACK, 87),
        ("AGX Orin", 87, 16, EVERY_JETPACK, 87),
        ("Thor", 110, 20, &[JETPACK_7], 90),
        ("a workstation just older than Orin", 86, 84, &[JETPACK_6_2], 72),
        ("a workstation just newer", 89, 128, &[JETPACK_6_2], 87),
        ("a board of the future", 215, 2000, &[(21030, [17, 11])], 90),
    ];
    for (name, architecture, sm_count, releases, image) in boards {
        for &release in releases {
            let stand_in = StandIn::new(board(architecture, sm_count, release));
            let device = stand_in.open().unwrap();
            assert_eq!(image_on(&device), image, "{name} with {release:?}");
            assert_works(&device);
            // It takes the most shared memory.
            Layer::seeded(Config::gdn(1, 256).with_value_dim(512), &mut Rng::new(0)).on(&device, 1);
            assert_eq!(stand_in.calls("cuModuleLoadData"), 1, "{name} with {release:?}");
        }
    }
}

#[test]
fn a_gpu_with_little_shared_memory_runs_all_but_the_largest_heads() {
    let stand_in = StandIn::new(board(75, 40, JETPACK_6_2));
    let (device, rng) = (stand_in.open().unwrap(), &mut Rng::new(0));
    let layer = Layer::seeded(Config::kda(2, 128), rng);
    let token = layer.token(1, rng);
    let output = layer.on(&device, 1).advance(&[0], &token);
    assert_same_bits(&output, &layer.on_cpu(1).advance(&[0], &token), "heads of 128");

    let largest = Layer::seeded(Config::gdn(1, 256).with_value_dim(512), rng);
    assert_refused!(Rig::new(&largest, &device, Capacity::ONE), Shape { value: 83040, max: 65536 });
}

#[test]
fn an_image_that_is_too_new_for_the_driver_gives_way_to_an_older_one() {
    let stand_in = StandIn::new(Board::ORIN);
    for (newest_ptx, image) in [([7, 8], 90), ([7, 7], 87), ([7, 3], 72)] {
        stand_in.pose_as(board(90, 8, (11040, newest_ptx)));
        let device = stand_in.open().unwrap();
        assert_eq!(image_on(&device), image);
        assert_works(&device);
    }
}

#[test]
fn a_driver_that_refuses_every_image_is_told_both_versions() {
    let stand_in = StandIn::new(board(87, 8, (9000, [6, 0])));
    let device = stand_in.open().unwrap();
    let outcome = Rig::new(&layer(), &device, Capacity::ONE);
    assert_refused!(outcome, PtxTooNew { ptx: "6.1", driver: "9.0" });
}

#[test]
fn a_limit_on_the_architecture_picks_an_older_image() {
    let stand_in = StandIn::new(Board::THOR);
    let open = |limit| Device::cuda_with(stand_in.options().with_max_architecture(limit));
    for (limit, image) in [(200, 90), (90, 90), (89, 87), (87, 87), (72, 72)] {
        assert_eq!(image_on(&open(limit).unwrap()), image);
    }
    assert_refused!(open(71), UnsupportedGpu { architecture: 71, oldest: 72 });
}

#[test]
fn a_board_older_than_xavier_is_refused() {
    let stand_in = StandIn::new(board(62, 2, (10020, [6, 5])));
    assert_refused!(stand_in.open(), UnsupportedGpu { architecture: 62, oldest: 72 });
}
