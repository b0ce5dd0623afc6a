//! A step, a program or a model behind one face, for what must hold at all three levels.

use std::mem::ManuallyDrop;

use deltastep::{
    Capacity, Deadline, DeltaInputs, DeltaStep, Device, Dtype, Error, Feed, Footprint, Image,
    Memory, Model, ModelOptions, Prefill, PrefillMode, Program, Recording, Replay, Residence,
    Results, Sampling, SlotStatus,
};
use deltastep_check::{Rig, Room, TIMEOUT_US, Twin, network};
use deltastep_reference::Rng;
use deltastep_reference::delta::Config;

use crate::{Layer, POISON};

/// It has every kind of layer, and so every kind of state and cache.
pub const LANGUAGE_IMAGE: &[u8] = include_bytes!("../fixtures/images/language-v1.dstep");

const STEP: Config = Config::kda(2, 12);
const SAMPLING: Sampling = Sampling::new(2.0, 7);

/// What is stepped. The fixtures in `fixtures/state` were made by these, so they must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// A KDA step.
    Step,
    /// The six ops of [`network`].
    Program,
    /// [`LANGUAGE_IMAGE`], which is fed embeddings and gives logits and a sampled token.
    Model,
}

/// The inputs of one step.
pub struct Reading(Vec<Vec<f32>>);

impl Reading {
    /// The seed of a row with a NaN.
    pub const BAD: u64 = u64::MAX;
}

impl Level {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Step, Self::Program, Self::Model];

    /// What each has room for.
    pub const CAPACITY: Capacity = Capacity::new(3, 2).with_recorder();

    /// The model's options.
    pub const OPTIONS: ModelOptions = ModelOptions::new(Self::CAPACITY)
        .with_context(256)
        .with_embeddings()
        .with_logits()
        .with_sampling();

    /// A row for each seed.
    pub fn reading(self, seeds: &[u64]) -> Reading {
        let (qk, value) = (STEP.qk_len(), STEP.value_len());
        let widths = match self {
            Self::Step => vec![qk, qk, value, STEP.decay_len(), STEP.value_heads, value],
            Self::Program => vec![64, 64],
            Self::Model => vec![32],
        };
        let mut tensors = vec![Vec::new(); widths.len()];
        for &seed in seeds {
            let mut rng = Rng::new(seed);
            for (tensor, &width) in tensors.iter_mut().zip(&widths) {
                tensor.extend(rng.uniform(width, -2.0, 2.0));
            }
            if seed == Reading::BAD {
                *tensors.last_mut().unwrap().last_mut().unwrap() = f32::NAN;
            }
        }
        Reading(tensors)
    }

    /// Set up, with every slot at zero.
    #[track_caller]
    pub fn on(self, device: &Device) -> Subject<'_> {
        self.try_on(device).unwrap()
    }

    /// The same on the CPU, as the yardstick.
    #[track_caller]
    pub fn on_cpu(self) -> Subject<'static> {
        static CPU: Device = Device::cpu();
        self.on(&CPU)
    }

    /// [`Self::on`], for a device that may fail.
    pub fn try_on(self, device: &Device) -> Result<Subject<'_>, Error> {
        Subject::new(self, device, Self::CAPACITY, false)
    }

    /// [`Self::on`], with room for a prefill in pieces of so many tokens.
    #[track_caller]
    pub fn prefilling_on(self, device: &Device, piece_tokens: usize) -> Subject<'_> {
        Subject::new(self, device, Self::CAPACITY.with_prefill(piece_tokens), false).unwrap()
    }

    /// The same, and asks for the fast mode.
    #[track_caller]
    pub fn fast_on(self, device: &Device, piece_tokens: usize) -> Subject<'_> {
        let capacity =
            Self::CAPACITY.with_prefill(piece_tokens).with_prefill_mode(PrefillMode::Fast);
        Subject::new(self, device, capacity, false).unwrap()
    }

    /// A step or a program with states of the same shapes and other weights. It is not to be stepped.
    #[track_caller]
    pub fn retrained_on(self, device: &Device) -> Subject<'_> {
        assert_ne!(self, Self::Model);
        Subject::new(self, device, Self::CAPACITY, true).unwrap()
    }

    /// What the CPU gives for these seeds, one after another.
    #[track_caller]
    pub fn expected(self, seeds: impl IntoIterator<Item = u64>) -> Vec<Vec<u32>> {
        self.on_cpu().run(0, seeds)
    }

    /// The floats that a token gives.
    pub const fn output_len(self) -> usize {
        match self {
            Self::Step => STEP.value_len(),
            Self::Program => 64,
            Self::Model => 37,
        }
    }
}

enum Op<'d> {
    Step(DeltaStep<'d>),
    Program(Rig<'d>),
    Model(Model<'d>),
}

/// What an op borrows.
#[derive(Default)]
struct Estate {
    twin: Option<Twin>,
    room: Room,
    arena: Vec<u8>,
}

/// One of the levels on a device, with its memory and its outputs.
pub struct Subject<'d> {
    op: ManuallyDrop<Op<'d>>,
    estate: *mut Estate,
    level: Level,
    layer: Layer,
    /// The sizes of its memory, snapshots and recordings.
    pub footprint: Footprint,
    /// Those of the step that was last started.
    rows: usize,
    floats: Vec<f32>,
    tokens: [u32; 2],
}

/// Calls the method that all three levels have.
macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[doc = concat!("The op's own `", stringify!($name), "`.")]
        pub fn $name(&mut self, $($argument: $type),*) -> $result {
            match &mut *self.op {
                Op::Step(op) => op.$name($($argument),*),
                Op::Program(op) => op.$name($($argument),*),
                Op::Model(op) => op.$name($($argument),*),
            }
        }
    )*};
}

impl<'d> Subject<'d> {
    fn new(
        level: Level,
        device: &'d Device,
        capacity: Capacity,
        is_retrained: bool,
    ) -> Result<Self, Error> {
        let layer = Layer::seeded(STEP, &mut Rng::new(is_retrained.into()));
        let estate = Box::into_raw(Box::default());
        // SAFETY: it is freed only once the op is gone.
        let started = start(level, device, capacity, &layer, is_retrained, unsafe { &mut *estate });
        // SAFETY: no op has borrowed it.
        let (mut op, footprint) =
            started.inspect_err(|_| drop(unsafe { Box::from_raw(estate) }))?;
        match &mut op {
            Op::Step(step) => step.set_timeout_us(TIMEOUT_US),
            Op::Program(_) => {}
            Op::Model(model) => model.set_timeout_us(TIMEOUT_US),
        }
        let (op, floats) = (ManuallyDrop::new(op), vec![POISON; 2 * level.output_len()]);
        Ok(Self { op, estate, level, layer, footprint, rows: 0, floats, tokens: [0; 2] })
    }

    forward! {
        discard() -> Result<(), Error>;
        undo(slot: usize) -> Result<(), Error>;
        fork(from: usize, to: usize) -> Result<(), Error>;
        reset(slot: usize) -> Result<(), Error>;
        status(slot: usize) -> Result<SlotStatus, Error>;
        snapshot(slot: usize, bytes: &mut [u8]) -> Result<usize, Error>;
        restore(slot: usize, bytes: &[u8]) -> Result<(), Error>;
        recording() -> Option<&[u8]>;
        stop_recording() -> Result<Option<Memory<'d>>, Error>;
        set_resident(residence: Option<Residence>) -> Result<(), Error>;
        resident_launches() -> u64;
        prefill_mode() -> PrefillMode;
        set_priority(priority: u8) -> Result<(), Error>;
    }

    /// The program of the two levels that have one.
    pub fn program(&mut self) -> Option<&mut Program<'d>> {
        match &mut *self.op {
            Op::Step(_) => None,
            Op::Program(rig) => Some(rig),
            Op::Model(model) => Some(model.program()),
        }
    }

    /// The op's own `set_sm_limit`.
    pub fn set_sm_limit(&mut self, limit: Option<usize>) -> Result<(), Error> {
        match &mut *self.op {
            Op::Step(step) => step.set_sm_limit(limit),
            Op::Program(rig) => rig.set_sm_limit(limit),
            Op::Model(model) => model.set_sm_limit(limit),
        }
    }

    /// The op's own `record`.
    pub fn record(&mut self, slot: usize, memory: &'d mut [u8]) -> Result<(), Error> {
        match &mut *self.op {
            Op::Step(step) => self.layer.with_weights(|weights| step.record(slot, memory, weights)),
            Op::Program(program) => program.record(slot, memory),
            Op::Model(model) => model.record(slot, memory),
        }
    }

    /// Opens a dump, and replays it in slot 1.
    pub fn replay(&mut self, dump: &[u8]) -> Result<Replay, Error> {
        let recording = Recording::open(dump)?;
        match &mut *self.op {
            Op::Step(step) => step.replay(&recording, 1, |_| ()),
            Op::Program(program) => program.replay(&recording, 1, |_| ()),
            Op::Model(model) => model.replay(&recording, 1, |_| ()),
        }
    }

    /// Poisons the outputs, and starts a step. Like `poll` and `wait`, it allocates nothing itself.
    pub fn submit(&mut self, slots: &[usize], Reading(inputs): &Reading) -> Result<(), Error> {
        let at = |i: usize| &inputs[i][..];
        match &mut *self.op {
            Op::Step(step) => {
                let inputs = DeltaInputs::new(at(0), at(1), at(2), at(3), at(4)).with_z(at(5));
                step.submit(slots, &inputs, Dtype::F32)
            }
            Op::Program(program) => program.submit(slots, 1, &[at(0).into(), at(1).into()]),
            Op::Model(model) => {
                model.submit_decode(slots, 1, Feed::embeddings(at(0)).with_sampling(SAMPLING))
            }
        }?;
        self.floats.fill(POISON);
        (self.rows, self.tokens) = (slots.len(), [POISON.to_bits(); 2]);
        Ok(())
    }

    /// One call of a prefill, which allocates nothing itself. `outputs` has a row for each token. A model
    /// writes only the last.
    pub fn prefill(
        &mut self,
        slot: usize,
        prefill: &mut Prefill,
        Reading(inputs): &Reading,
        outputs: &mut [f32],
    ) -> Result<(), Error> {
        let at = |i: usize| &inputs[i][..];
        match &mut *self.op {
            Op::Step(step) => {
                let inputs = DeltaInputs::new(at(0), at(1), at(2), at(3), at(4)).with_z(at(5));
                step.prefill(slot, prefill, &inputs, outputs)
            }
            Op::Program(program) => {
                program.prefill(slot, prefill, &[at(0).into(), at(1).into()], &mut [outputs.into()])
            }
            Op::Model(model) => {
                let last = outputs.rchunks_mut(self.level.output_len()).next();
                let results =
                    last.map_or(Results::new(), |last| results(last, &mut self.tokens[..1]));
                model.prefill_prompt(
                    slot,
                    prefill,
                    Feed::embeddings(at(0)).with_sampling(SAMPLING),
                    results,
                )
            }
        }
    }

    /// The op's own `poll`.
    pub fn poll(&mut self) -> Result<bool, Error> {
        let floats = &mut self.floats[..self.rows * self.level.output_len()];
        match &mut *self.op {
            Op::Step(step) => step.poll(floats),
            Op::Program(program) => program.poll(&mut [floats.into()]),
            Op::Model(model) => model.poll_decode(results(floats, &mut self.tokens[..self.rows])),
        }
    }

    /// The op's own `wait`.
    pub fn wait(&mut self, deadline: Deadline) -> Result<(), Error> {
        let floats = &mut self.floats[..self.rows * self.level.output_len()];
        match &mut *self.op {
            Op::Step(step) => step.wait(deadline, floats),
            Op::Program(program) => program.wait(deadline, &mut [floats.into()]),
            Op::Model(model) => {
                model.wait_decode(deadline, results(floats, &mut self.tokens[..self.rows]))
            }
        }
    }

    /// Waits for as long as a sanitizer may take.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.wait(Deadline::after_us(TIMEOUT_US))
    }

    /// A step with a seed for each slot.
    pub fn attempt(&mut self, slots: &[usize], seeds: &[u64]) -> Result<(), Error> {
        self.submit(slots, &self.level.reading(seeds))?;
        self.finish()
    }

    /// The bits of a row of the last outputs.
    pub fn output(&self, row: usize) -> Vec<u32> {
        let floats = self.floats.chunks(self.level.output_len()).nth(row).unwrap();
        let token = (self.level == Level::Model).then_some(self.tokens[row]);
        floats.iter().map(|value| value.to_bits()).chain(token).collect()
    }

    /// Adds the last outputs to a digest.
    pub fn digest(&self, so_far: u64) -> u64 {
        let mix = |so_far: u64, value: &f32| {
            (so_far ^ u64::from(value.to_bits())).wrapping_mul(0x100_0000_01b3)
        };
        self.floats.iter().fold(so_far, mix)
    }

    /// Whether no element of that row has been written.
    pub fn is_unwritten(&self, row: usize) -> bool {
        self.output(row).iter().all(|&bits| bits == POISON.to_bits())
    }

    /// The outputs of steps of one slot, which must succeed.
    #[track_caller]
    pub fn run(&mut self, slot: usize, seeds: impl IntoIterator<Item = u64>) -> Vec<Vec<u32>> {
        let mut outputs = Vec::new();
        for seed in seeds {
            assert_eq!(self.attempt(&[slot], &[seed]), Ok(()), "{:?}, seed {seed}", self.level);
            assert!(!self.output(0).contains(&POISON.to_bits()), "{:?}", self.level);
            outputs.push(self.output(0));
        }
        outputs
    }

    /// A slot's snapshot.
    #[track_caller]
    pub fn saved(&mut self, slot: usize) -> Vec<u8> {
        let mut bytes = vec![0xa5; self.footprint.snapshot_bytes];
        let len = self.snapshot(slot, &mut bytes).unwrap();
        bytes.truncate(len);
        bytes
    }

    /// Panics unless a slot holds what the CPU does after these seeds.
    #[track_caller]
    pub fn assert_state(&mut self, slot: usize, seeds: impl IntoIterator<Item = u64>) {
        let mut cpu = self.level.on_cpu();
        cpu.run(0, seeds);
        assert!(self.saved(slot) == cpu.saved(0), "{:?}: slot {slot} differs", self.level);
    }
}

fn results<'r>(logits: &'r mut [f32], tokens: &'r mut [u32]) -> Results<'r> {
    Results::new().with_logits(logits).with_tokens(tokens)
}

fn start<'d>(
    level: Level,
    device: &'d Device,
    capacity: Capacity,
    layer: &Layer,
    is_retrained: bool,
    Estate { twin, room, arena }: &'d mut Estate,
) -> Result<(Op<'d>, Footprint), Error> {
    let bytes = |it: Footprint| device.gpu().map_or(it.host_bytes, |_| it.cuda_host_bytes);
    match level {
        Level::Step => {
            let footprint = layer.shape().footprint(capacity);
            *arena = vec![0xff; bytes(footprint)];
            Ok((Op::Step(layer.set_up(device, &mut arena[..], capacity)?), footprint))
        }
        Level::Program => {
            let dtype = if is_retrained { Dtype::F16 } else { Dtype::F32 };
            let twin = twin.insert(network().twin(dtype));
            let rig = twin.start(device, capacity, room)?;
            Ok((Op::Program(rig), twin.try_footprint(capacity)?))
        }
        Level::Model => {
            let (image, options) =
                (Image::open(LANGUAGE_IMAGE)?, Level::OPTIONS.with_capacity(capacity));
            let footprint = image.footprint(options, &mut vec![0; image.planning_bytes()])?;
            *arena = vec![0xff; bytes(footprint)];
            Ok((Op::Model(Model::new(device, &mut arena[..], &image, options)?), footprint))
        }
    }
}

impl Drop for Subject<'_> {
    fn drop(&mut self) {
        // SAFETY: neither is used again, and the borrower goes first.
        unsafe {
            ManuallyDrop::drop(&mut self.op);
            drop(Box::from_raw(self.estate));
        }
    }
}
