//! The executor must catch the mistakes that it is there to catch.

extern crate std;

use super::float_mode::register;
use super::*;
use crate::simt::{F32, Quad, Span};

const WARPS: u32 = 4;

#[repr(align(16))]
struct Output([f32; 4 * WARPS as usize]);

/// Each warp leaves its number for its neighbour, who writes it out in phase `read_phase`.
struct Relay {
    read_phase: u32,
    shared: Shared,
    output: Span<f32>,
}

impl Crew for Relay {
    type Registers = ();

    fn warps(&self) -> u32 {
        WARPS
    }

    fn start(&self, _warp: u32) {}

    fn phase(&self, phase: u32, warp: u32, (): &mut ()) {
        if phase == 0 {
            self.shared.set((warp + 1) % WARPS, warp as f32);
        }
        if phase == self.read_phase {
            self.output.part(4 * warp, 4).store(Quad::splat(self.shared.get(warp)));
        }
    }
}

struct RelayInPhase(u32);

impl Kernel for RelayInPhase {
    type Params = Span<f32>;

    fn run(&self, block: &Block, &output: &Span<f32>) {
        let crew = Relay { read_phase: self.0, shared: block.shared(WARPS), output };
        block.phases(2, (crew, ()));
    }
}

/// Halves the smallest normal number.
struct Underflow;

impl Kernel for Underflow {
    type Params = Span<f32>;

    fn run(&self, _: &Block, output: &Span<f32>) {
        let smallest = F32::splat(core::hint::black_box(f32::MIN_POSITIVE));
        output.store(Quad::splat(smallest * 0.5));
    }
}

fn run<K: Kernel<Params = Span<f32>> + Sync>(
    kernel: K,
    seed: u64,
    output_len: u64,
) -> [f32; WARPS as usize] {
    let mut output = Output([f32::NAN; 4 * WARPS as usize]);
    let view = Span::new(output.0.as_mut_ptr().expose_provenance() as u64, output_len);
    let launch = CpuLaunch { blocks: 1, warps: WARPS, shared_bytes: 4 * WARPS, seed, now_ns: || 0 };
    // SAFETY: the view lies in `output`.
    unsafe { run_on_cpu(&kernel, &view, launch, &mut &mut [0; workspace_bytes(4 * WARPS, 0)][..]) };
    core::array::from_fn(|warp| output.0[4 * warp])
}

#[test]
fn a_missing_barrier_gives_wrong_results_that_depend_on_the_seed() {
    let mut wrong = std::collections::BTreeSet::new();
    for seed in 0..32 {
        assert_eq!(run(RelayInPhase(1), seed, 16), [3.0, 0.0, 1.0, 2.0]);
        let raced = run(RelayInPhase(0), seed, 16).map(f32::is_nan);
        assert!(raced.contains(&true));
        wrong.insert(raced);
    }
    assert!(wrong.len() > WARPS as usize);
}

#[test]
#[should_panic = "out of bounds"]
fn an_access_past_a_view_is_caught() {
    run(RelayInPhase(1), 0, 15);
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn the_callers_floating_point_mode_is_lifted_and_put_back() {
    // Flush to zero, and on x86-64 also a trap on underflow.
    let callers = if cfg!(target_arch = "x86_64") { 0x9780 } else { 1 << 24 };
    register::write(callers);
    let result = run(Underflow, 0, 16)[0];
    let mode_after = register::read();
    register::write(register::STANDARD);
    assert_eq!((result.to_bits(), mode_after), (0x0040_0000, callers));
}
