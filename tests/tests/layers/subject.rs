//! A layer with its weights, ready to run on the tokens of its checkpoint.

use deltastep::layers::Frame;
use deltastep::{Buffer, Builder, Capacity, Device, Dtype, Error, Loader, Node, Program};
use deltastep_check::{TIMEOUT_US, Values};

use crate::checkpoint::Checkpoint;

/// The tokens in a checkpoint's `input`.
pub const TOKENS: usize = 19;

/// More than any layer takes.
pub const NODES: usize = 96;

/// Fills the weights of a layer that has been declared.
pub type Load = Box<dyn Fn(&mut Loader, &Checkpoint) -> Result<(), Error>>;

/// Declares a layer and applies it from the first buffer to the second.
type Build = Box<dyn Fn(&mut Builder, &Checkpoint, Frame, [Buffer; 2]) -> Load>;

pub struct Subject {
    pub name: &'static str,
    pub checkpoint: Checkpoint,
    /// At first the norm and the residual of `framed_output`.
    pub frame: Frame,
    /// Of the input and the output.
    pub dtype: Dtype,
    /// Whether the layer works in place, on a copy of the input.
    pub in_place: bool,
    build: Build,
}

impl Subject {
    pub fn new(
        name: &'static str,
        checkpoint: Checkpoint,
        frame: Frame,
        build: impl Fn(&mut Builder, &Checkpoint, Frame, [Buffer; 2]) -> Load + 'static,
    ) -> Self {
        Self { name, checkpoint, frame, dtype: Dtype::F32, in_place: false, build: Box::new(build) }
    }

    /// Sets the layer up, and lends the program.
    pub fn with_program<T>(
        &self,
        device: &Device,
        capacity: Capacity,
        lend: impl FnOnce(&mut Program) -> T,
    ) -> T {
        let mut nodes = [Node::EMPTY; NODES];
        let mut b = Builder::new(&mut nodes, capacity);
        let load = self.describe(&mut b);
        let footprint = b.try_footprint().unwrap_or_else(|error| panic!("{}: {error}", self.name));
        let mut memory = vec![0; footprint.host_bytes];
        let program =
            Program::new(device, &mut memory[..], &mut b, |loader| load(loader, &self.checkpoint));
        let mut program = program.unwrap_or_else(|error| panic!("{}: {error}", self.name));
        program.set_timeout_us(TIMEOUT_US);
        lend(&mut program)
    }

    /// The outputs for all of `input`, from a program with room for `tokens` a launch.
    pub fn run(&self, device: &Device, tokens: usize) -> Vec<f32> {
        let (input, hidden) = (&self.checkpoint["input"], self.frame.hidden());
        self.with_program(device, Capacity::ONE.with_tokens(tokens), |program| {
            input.chunks(tokens * hidden).flat_map(|x| self.step(program, &[0], x)).collect()
        })
    }

    fn describe(&self, b: &mut Builder) -> Load {
        let mut x = b.input("x", self.frame.hidden(), self.dtype);
        let out = b.output("out", self.frame.hidden(), self.dtype);
        if self.in_place {
            b.copy(x, out);
            x = out;
        }
        (self.build)(b, &self.checkpoint, self.frame, [x, out])
    }

    /// One launch of this subject's program, and its output whatever the outcome.
    pub fn attempt(
        &self,
        program: &mut Program,
        slots: &[usize],
        x: &[f32],
    ) -> (Result<(), Error>, Vec<f32>) {
        let tokens = x.len() / slots.len() / self.frame.hidden();
        let (input, mut out) = (Values::new(x, self.dtype), Values::poisoned(x.len(), self.dtype));
        let outcome =
            program.step_batch(slots, tokens, &[(&input).into()], &mut [(&mut out).into()]);
        (outcome, out.widened())
    }

    /// The output of a launch that must succeed.
    pub fn step(&self, program: &mut Program, slots: &[usize], x: &[f32]) -> Vec<f32> {
        let (outcome, out) = self.attempt(program, slots, x);
        assert_eq!(outcome, Ok(()), "{}", self.name);
        out
    }
}
