//! The program kernel's own part of shared memory, and the way from there into an op.
//!
//! Each op is a function of its own, and only the kernel itself can read the launch's argument. So an
//! op gets one word, and finds all else here.

use core::cell::Cell;

use super::barrier::Barrier;
use super::ticket::Ticket;
use super::window::{Ready, Window};
use super::{MAX_STAGE_OPS, Params, WAITING_WARP};
use crate::op::{Context, MAX_WARPS, Wait};
use crate::ops::Settings;
use crate::simt::{Block, Shared, Table, WARP};

const PARAMS_LEN: u32 = (size_of::<Params>() as u32 / 4).next_multiple_of(4);
const _: () = assert!(PARAMS_LEN <= 2 * WARP * (MAX_WARPS - MAX_STAGE_OPS));

/// A copy of the argument, two windows that take turns, and the flag for a barrier that did not open.
#[derive(Clone, Copy)]
pub(super) struct Desk<'b> {
    block: &'b Block,
    memory: Shared,
}

impl<'b> Desk<'b> {
    /// Its floats.
    pub const LEN: u32 = PARAMS_LEN + 2 * Window::LEN + 4;

    #[inline(always)]
    pub fn new(block: &'b Block) -> Self {
        Self { block, memory: block.shared(Self::LEN) }
    }

    /// One warp's `part` of what must be done in the first phase.
    #[inline(always)]
    pub fn set_up(self, params: &Params, part: u32) {
        self.block.copy_argument(params, self.memory, part);
        if part == 0 {
            self.stalled().set(0, 0.0);
        }
    }

    #[inline(always)]
    pub fn window(self, turn: u32) -> Window {
        Window::new(self.memory.part(PARAMS_LEN + turn % 2 * Window::LEN, Window::LEN))
    }

    #[inline(always)]
    pub fn has_stalled(self) -> bool {
        self.stalled().get(0) != 0.0
    }

    #[inline(always)]
    pub fn gate(self, ticket: Ticket) -> Gate<'b> {
        Gate { desk: self, ticket: Cell::new(ticket) }
    }

    #[inline(always)]
    fn stalled(self) -> Shared {
        self.memory.part(PARAMS_LEN + 2 * Window::LEN, 1)
    }

    #[inline(always)]
    #[allow(unsafe_code)]
    pub fn params(self) -> &'b Params {
        // SAFETY: the first phase has copied them, and nothing writes there again.
        unsafe { self.memory.as_ref() }
    }
}

/// The barrier before an op, which a block passes when it first needs what lies behind.
pub(crate) struct Gate<'b> {
    desk: Desk<'b>,
    ticket: Cell<Ticket>,
}

impl Gate<'_> {
    /// The op's ticket. Whoever takes it must pass the barrier.
    #[inline(always)]
    pub fn take(&self) -> Ticket {
        self.ticket.replace(self.ticket.get().without_barrier())
    }

    #[inline(always)]
    pub fn pass(&self) {
        let (ticket, Desk { block, .. }) = (self.take(), self.desk);
        if ticket.barrier() == 0 {
            return;
        }
        for warp in block.phase() {
            if warp == WAITING_WARP {
                let (params, number) = (self.desk.params(), ticket.barrier());
                if !Barrier::new(params.barrier, block).wait(
                    number,
                    ticket.is_last(),
                    params.patience,
                ) {
                    self.desk.stalled().set(0, 1.0);
                }
            }
        }
    }
}

/// Runs `body`, which captures nothing, as a function of its own. It gets the settings and the context
/// of the ticket's op, and the `argument`. By the time it returns the ticket's barrier is passed.
#[inline(always)]
pub(crate) fn enter(
    block: &Block,
    ticket: Ticket,
    argument: u32,
    body: impl Fn(&Settings, &Context, u32),
) {
    block.apart(
        ticket.0,
        argument,
        #[inline(always)]
        move |block, ticket, argument| {
            let (desk, ticket) = (Desk::new(block), Ticket(ticket));
            let (params, window, gate) =
                (desk.params(), desk.window(ticket.turn()), desk.gate(ticket));
            let Ready { head, operands, share } = window.instruction(ticket.index());
            let cx = Context {
                block,
                warps: MAX_WARPS,
                share: *share,
                has_grid: params.blocks_are_free && head.portion.count == 1,
                wait: Wait::Stage(&gate),
                shared: block.shared(Desk::LEN + params.shared_len).after(Desk::LEN),
                batch: &params.batch,
                slots: Table::in_copy(&params.batch.slots),
                operands,
            };
            body(&head.settings, &cx, argument);
            cx.await_inputs();
        },
    );
}
