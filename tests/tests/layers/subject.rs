//! A layer with its weights, ready to run on the tokens of its checkpoint.

use deltastep::layers::Frame;
use deltastep::{Buffer, Builder, Capacity, Device, Dtype, Error, Loader, Node, Program};
use deltastep_check::POISON;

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
    build: Build,
}

impl Subject {
    pub fn new(
        name: &'static str,
        checkpoint: Checkpoint,
        frame: Frame,
        build: impl Fn(&mut Builder, &Checkpoint, Frame, [Buffer; 2]) -> Load + 'static,
    ) -> Self {
        Self { name, checkpoint, frame, build: Box::new(build) }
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
        lend(&mut program.unwrap_or_else(|error| panic!("{}: {error}", self.name)))
    }

    /// The outputs for all of `input`, from a program with room for `tokens` a launch.
    pub fn run(&self, device: &Device, tokens: usize) -> Vec<f32> {
        let (input, hidden) = (&self.checkpoint["input"], self.frame.hidden());
        self.with_program(device, Capacity::ONE.with_tokens(tokens), |program| {
            let launch = |x: &[f32]| step(program, &[0], x.len() / hidden, x);
            input.chunks(tokens * hidden).flat_map(launch).collect()
        })
    }

    fn describe(&self, b: &mut Builder) -> Load {
        let x = b.input("x", self.frame.hidden(), Dtype::F32);
        let out = b.output("out", self.frame.hidden(), Dtype::F32);
        (self.build)(b, &self.checkpoint, self.frame, [x, out])
    }
}

/// One launch of a subject's program.
pub fn step(program: &mut Program, slots: &[usize], tokens: usize, x: &[f32]) -> Vec<f32> {
    let mut out = vec![POISON; x.len()];
    program.step_batch(slots, tokens, &[x.into()], &mut [out.as_mut_slice().into()]).unwrap();
    out
}
