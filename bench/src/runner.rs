//! A `Program` that owns its arena, and always runs at its full capacity.

use std::ffi::c_void;

use deltastep::{Builder, Capacity, Device, Node, Program, Stream};

use crate::arena::HeapArena;
use crate::kit::Kit;
use crate::order::{Array, Order, Ports};
use crate::{Result, recipes};

const MAX_NODES: usize = 128;

/// One program under test. Each row of the batch has the slot of its own index.
pub struct Runner {
    pub program: Program<'static>,
    slots: Vec<usize>,
    tokens: usize,
    /// Declared after `program`, so that it is dropped after it.
    _arena: HeapArena,
}

impl Runner {
    pub fn new(device: &'static Device, order: &Order) -> Result<Self> {
        let mut nodes = vec![Node::EMPTY; MAX_NODES];
        let capacity = Capacity::new(order.batch, order.batch).with_tokens(order.tokens);
        let mut builder = Builder::new(&mut nodes, capacity);
        let mut kit = Kit::new(order, &mut builder);
        recipes::build(order.recipe.get(), &mut builder, &mut kit)?;

        // SAFETY: the program is dropped first.
        let (arena, memory) = unsafe { HeapArena::lend(builder.try_footprint()?.cuda_host_bytes) };
        let program = Program::new(device, memory, &mut builder, |loader| kit.load(loader))?;
        Ok(Self { program, slots: (0..order.batch).collect(), tokens: order.tokens, _arena: arena })
    }

    /// Zeroes every slot.
    pub fn reset(&mut self) -> Result<()> {
        Ok(self.slots.iter().try_for_each(|&slot| self.program.reset(slot))?)
    }

    /// # Safety
    /// The ports are on the device, and outlive the work.
    pub unsafe fn enqueue(&mut self, stream: *mut c_void, ports: &Ports) -> Result<()> {
        let inputs: Vec<_> = ports.inputs.iter().map(Array::on_device).collect();
        let mut outputs: Vec<_> = ports.outputs.iter().map(Array::on_device_mut).collect();
        let stream = Stream::from_raw(stream);
        // SAFETY: the caller's promise.
        Ok(unsafe {
            self.program.enqueue(stream, &self.slots, self.tokens, &inputs, &mut outputs)
        }?)
    }

    /// Takes a step, and counts the SMs that worked on it.
    ///
    /// # Safety
    /// The outputs overlap no other port.
    pub unsafe fn sms_used(&mut self, ports: &Ports) -> Result<usize> {
        let inputs: Vec<_> = ports.inputs.iter().map(Array::on_host).collect();
        // SAFETY: the caller's promise.
        let outputs = ports.outputs.iter().map(|output| unsafe { output.on_host_mut() });
        let mut outputs: Vec<_> = outputs.collect();
        let profile =
            self.program.step_profiled(&self.slots, self.tokens, &inputs, &mut outputs)?;
        Ok(profile.ok_or("the step did not run on a GPU")?.sms_used)
    }
}
