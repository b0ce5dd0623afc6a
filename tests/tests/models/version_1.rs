//! Files of format version 1, which every release must read. They are never written again.

use deltastep::{Device, Image};

use crate::samples;
use crate::sketch::trace;

const LANGUAGE: &[u8] = include_bytes!("../../fixtures/images/language-v1.dstep");
const POLICY: &[u8] = include_bytes!("../../fixtures/images/policy-v1.dstep");

#[test]
fn they_give_what_they_gave_when_they_were_written() {
    // The last results of `trace`. The order of a sum may change, but not what a record means.
    for (bytes, identity, expected) in [
        (
            LANGUAGE,
            "8bece1a1e33d3517f7633f935a60d6d1a36544a070a40054ab390137d5e9fea7",
            [-0.4575, 3.2892, 1.1479, 0.2288, -1.4233, -0.8302, 1.2723, 0.0064],
        ),
        (
            POLICY,
            "6273dcfe5e6e148f3d02999283c6463505f735a34c27349f6cd11dfcf630e9d4",
            [-0.5, 0.25, -0.5, -0.3512, 0.25, 0.25, 0.3086, -1.5859],
        ),
    ] {
        let results = trace(&Device::cpu(), bytes);
        let last = results.last_chunk::<8>().unwrap();
        assert!(last.iter().zip(expected).all(|(a, b)| (a - b).abs() < 5e-3), "{last:?}");
        assert_eq!(Image::open(bytes).unwrap().identity().to_string(), identity);
    }
}

#[test]
fn the_same_input_still_gives_the_same_bytes() {
    assert!(samples::language().bytes() == LANGUAGE);
    assert!(samples::policy().bytes() == POLICY);
}
