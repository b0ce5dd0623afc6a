//! The bits of a program of several ops, pinned. They tie a machine without a GPU to one that has it.
//!
//! Take new digests from the failure of the `gpu` test, never from that of the `cpu` test alone.

use deltastep::Device;
use deltastep_check::{DTYPES, Schedule, network};
use deltastep_tests::test_on;

test_on!([cpu, stand_in, gpu, older_images, unmapped, op_by_op]: the_network_has_its_pinned_digests);

fn the_network_has_its_pinned_digests(device: &Device) {
    let schedule = Schedule::split(vec![1, 3, 1]).with_batch(2);
    let digest = |dtype| network().twin(dtype).run(device, &schedule).unwrap().digest().to_string();
    assert_eq!(DTYPES.map(digest), ["85ba637975136904", "66d5c0c6f8e4a4d7", "c2470d92de9be932"]);
}
