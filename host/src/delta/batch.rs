//! From a list of slots to the kernel's argument.

use deltastep_gpu::delta::{Divisor, Layout, MAX_BATCH, Params, Rule, Split};
use deltastep_gpu::report::Report;
use deltastep_gpu::simt::Tensor;

use crate::executor::{Executor, Plan};
use crate::{Capacity, Error};

/// Slots that exist, none of them twice.
#[derive(Clone, Copy)]
pub(super) struct Batch<'s> {
    slots: &'s [usize],
    layout: Layout,
    rule: Rule,
    pub split: Split,
}

impl<'s> Batch<'s> {
    pub fn new(
        slots: &'s [usize],
        layout: Layout,
        rule: Rule,
        capacity: Capacity,
        executor: &mut Executor,
    ) -> Result<Self, Error> {
        if slots.len() > capacity.batch {
            return Err(Error::BatchTooLarge { rows: slots.len(), max: capacity.batch });
        }
        slots.iter().try_for_each(|&slot| check_slot(slot, capacity))?;

        let marks = executor.marks();
        let repeated = slots.iter().find(|&&slot| {
            let before = marks[slot / 8];
            marks[slot / 8] |= 1 << (slot % 8);
            marks[slot / 8] == before
        });
        slots.iter().for_each(|slot| marks[slot / 8] = 0);
        if let Some(&slot) = repeated {
            return Err(Error::SlotRepeated { slot });
        }
        let split = executor.split(slots.len() as u32 * layout.value_heads);
        Ok(Self { slots, layout, rule, split })
    }

    /// The argument for a batch that is not empty, with the op's device memory at `memory`.
    pub fn params(
        self,
        plan: &Plan,
        memory: u64,
        [q, k, v, g, beta, z]: [Tensor; 6],
        output: Tensor,
        report: Report,
    ) -> Params {
        let Self { layout, rule, .. } = self;
        let mut slots = [0; MAX_BATCH];
        slots.iter_mut().zip(self.slots).for_each(|(entry, &slot)| *entry = slot as u16);
        Params {
            layout,
            rows: self.slots.len() as u32,
            bank_len: layout.bank_len(),
            per_row: Divisor::new(layout.value_heads),
            per_key_head: Divisor::new(layout.value_heads / layout.key_heads),
            split: self.split,
            ledgers: plan.ledgers.span(memory),
            banks: plan.banks.span(memory),
            weights: plan.weights.span(memory),
            qkv: [q, k, v],
            g,
            beta,
            z,
            output,
            rule,
            report,
            slots,
        }
    }
}

pub(super) fn check_slot(slot: usize, capacity: Capacity) -> Result<(), Error> {
    let slots = capacity.slots;
    if slot < slots { Ok(()) } else { Err(Error::SlotOutOfRange { slot, slots }) }
}
