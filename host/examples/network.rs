//! A small recurrent policy, composed of ops and ready layers: one launch a step, in static memory.
//!
//! ```text
//! observation → linear map → KDA layer → gated MLP → norm, linear map → clamp → action
//! ```
//!
//! Run it with `cargo run --package deltastep --example network`.

use deltastep::layers::{Frame, Kda, KdaShape, Mlp, MlpShape};
use deltastep::{
    Arena, Builder, Capacity, DeltaShape, DeltaWeights, Device, Dtype, Error, Footprint, Format,
    Linear, Loader, Matrix, MatrixData, MatrixShape, Node, Norm, Program, Vector,
};

const OBSERVATIONS: usize = 6;
const HIDDEN: usize = 64;
const ACTIONS: usize = 2;

const BF16: Format = Format::Float(Dtype::Bf16);
const NORM_EPS: f32 = 1e-5;
const FRAME: Frame = Frame::new(HIDDEN).with_norm(NORM_EPS).with_residual();
const STEP: DeltaShape = DeltaShape::kda(2, 32);

/// Those of the two layers, and one for each of our own 3 buffers, 3 weights and 3 ops.
const NODES: usize = Kda::NODES + Mlp::NODES + 9;

/// The compiler describes the network once to size the arena. A mistake in it fails the build.
const FOOTPRINT: Footprint = {
    let mut nodes = [Node::EMPTY; NODES];
    let mut b = Builder::new(&mut nodes, Capacity::ONE);
    Policy::describe(&mut b);
    b.footprint()
};

static ARENA: Arena<{ FOOTPRINT.host_bytes }> = Arena::new();

/// The handles of everything that has weights.
struct Policy {
    encoder: Matrix,
    kda: Kda,
    mlp: Mlp,
    final_norm: Vector,
    head: Matrix,
}

impl Policy {
    const fn describe(b: &mut Builder) -> Self {
        let policy = Self {
            encoder: b.matrix("encoder", MatrixShape::new(HIDDEN, OBSERVATIONS, BF16)),
            kda: Kda::new(b, KdaShape::new(FRAME, STEP, BF16)),
            mlp: Mlp::new(b, MlpShape::new(FRAME, 2 * HIDDEN, BF16)),
            final_norm: b.vector("final_norm", HIDDEN),
            head: b.matrix("head", MatrixShape::new(ACTIONS, HIDDEN, BF16)),
        };
        let observation = b.input("observation", OBSERVATIONS, Dtype::F32);
        let action = b.output("action", ACTIONS, Dtype::F32);
        let hidden = b.scratch(HIDDEN, Dtype::F32);
        let memory = policy.kda.state(b);
        let final_norm = Norm::new(policy.final_norm, NORM_EPS);

        b.linear(Linear::new(policy.encoder), observation, hidden);
        policy.kda.apply(b, memory, hidden, hidden);
        policy.mlp.apply(b, hidden, hidden);
        b.linear(Linear::new(policy.head).with_norm(final_norm), hidden, action);
        b.clamp(-1.0, 1.0, action, action);
        policy
    }

    /// Firmware would take these from its trained checkpoint.
    fn load(&self, load: &mut Loader) -> Result<(), Error> {
        let (kda, mlp) = (self.kda.weights(), self.mlp.weights());
        let mut noise = Noise(1);

        for norm in [kda.input_norm, mlp.input_norm, Some(self.final_norm)].into_iter().flatten() {
            load.vector(norm, &[1.0f32; HIDDEN])?;
        }
        let matrices = [self.encoder, kda.q, kda.k, kda.v, kda.b, kda.f_a, kda.f_b, kda.out]
            .into_iter()
            .chain(kda.g_a)
            .chain(kda.g_b)
            .chain([mlp.gated.gate, mlp.gated.up, mlp.gated.down, self.head]);
        for matrix in matrices {
            let weights = noise.take(matrix.shape().outputs() * matrix.shape().inputs());
            load.matrix(matrix, MatrixData::float(&weights[..]))?;
        }
        let taps = noise.take(STEP.channels() * STEP.taps());
        let step = DeltaWeights::new(&[-2.0f32; STEP.value_heads()], &[1.0f32; STEP.value_dim()]);
        load.step_weights(kda.step, &step.with_conv_weight(&taps[..]))
    }
}

fn main() -> Result<(), Error> {
    let device = open_device();
    let mut nodes = [Node::EMPTY; NODES];
    let mut b = Builder::new(&mut nodes, Capacity::ONE);
    let policy = Policy::describe(&mut b);
    let mut program = Program::new(&device, ARENA.take()?, &mut b, |load| policy.load(load))?;
    println!("{} bytes, {} barriers a step", FOOTPRINT.host_bytes, program.barriers());

    // The policy sees something once. What it does afterwards comes from its memory.
    for step in 0..8 {
        let observation = if step == 0 { [1.0f32; OBSERVATIONS] } else { [0.1; OBSERVATIONS] };
        let mut action = [0.0f32; ACTIONS];
        program.step(0, &[(&observation).into()], &mut [(&mut action).into()])?;
        println!("step {step}: {action:+.4?}");
    }
    Ok(())
}

/// The GPU if there is one. The actions have the same bits either way.
fn open_device() -> Device {
    #[cfg(feature = "cuda")]
    match Device::cuda(0) {
        Ok(gpu) => return gpu,
        Err(error) => eprintln!("running on the CPU: {error}"),
    }
    Device::cpu()
}

/// Made-up weights between −¼ and ¼.
struct Noise(u32);

impl Noise {
    fn take(&mut self, len: usize) -> Vec<f32> {
        let next = |_| {
            self.0 = self.0.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (self.0 as f32 / u32::MAX as f32 - 0.5) / 2.0
        };
        (0..len).map(next).collect()
    }
}
