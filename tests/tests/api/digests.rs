//! The bits of seeded runs, pinned. They tie a machine without a GPU to one that has it.
//!
//! The digests change only if the arithmetic does, and then recorded runs no longer replay. Take
//! new ones from the failure of the `gpu` test, never from that of the `cpu` test alone.

use deltastep::{Device, Dtype};
use deltastep_reference::Rng;
use deltastep_reference::delta::{Config, Gate};
use deltastep_tests::{Run, test_on};

test_on!([cpu, stand_in, gpu, older_images, unmapped]: seeded_runs_have_their_pinned_digests);

/// Each shape, with the type of its output.
const SHAPES: [(Config, Dtype); 6] = [
    (Config::kda(4, 128), Dtype::F32),
    (Config::gdn(4, 128).with_key_heads(2), Dtype::Bf16),
    (Config::kda(3, 64).with_lower_bound(-5.0).with_taps(2), Dtype::F16),
    (Config::gdn(2, 96).with_value_dim(192).with_taps(8).with_negative_eigenvalues(), Dtype::F32),
    (Config::kda(2, 21).with_value_dim(13).without_convolution().with_gate(Gate::None), Dtype::F32),
    (Config::gdn(1, 256).with_value_dim(512), Dtype::F32),
];

/// For each shape: of a run with ordinary magnitudes, and of one with extreme ones.
const DIGESTS: [[&str; 2]; SHAPES.len()] = [
    ["9e4c2700e8d393f8", "c1009bb62a08ae4c"],
    ["4031e67be208f8eb", "5b85535456aa7420"],
    ["6f96fc7da9e282c2", "72a5ff31b679f4ae"],
    ["cefa510f488a97f2", "bf666cd9bc95620d"],
    ["4533c8549ea75ad0", "8d20aa6fba23552b"],
    ["a14b8fe68ebd081a", "ef537f0caae519c7"],
];

fn seeded_runs_have_their_pinned_digests(device: &Device) {
    let digests = SHAPES.map(|(config, output)| {
        let rng = &mut Rng::new(2024);
        let ordinary = Run { output, ..Run::seeded(config, 4, 16, rng) };
        let extreme = ordinary.clone().with_extreme_magnitudes(rng);
        [ordinary, extreme].map(|run| run.on(device).digest().to_string())
    });
    let lines: String = digests.iter().map(|pair| format!("    {pair:?},\n")).collect();
    assert!(
        digests == DIGESTS,
        "the digests on {device} are:\nconst DIGESTS: [[&str; 2]; SHAPES.len()] = [\n{lines}];"
    );
}
