//! The program kernel's own part of shared memory, and the way from there into an op.
//!
//! Each op is a function of its own, and only the kernel itself can read the launch's argument. So an
//! op gets one word, and finds all else here.

use core::cell::Cell;
use core::mem::offset_of;

use super::barrier::Barrier;
use super::clocks::{Note, note};
use super::ticket::Ticket;
use super::window::{Ready, Window};
use super::{ARRIVING_WARP, Call, MAX_STAGE_OPS, Params, WAITING_WARP};
use crate::op::{Context, MAX_WARPS, Wait};
use crate::ops::Settings;
use crate::simt::{Block, Shared, Table, WARP, each_lane};

const PARAMS_LEN: u32 = (size_of::<Params>() as u32 / 4).next_multiple_of(4);
const _: () = assert!(PARAMS_LEN <= 2 * WARP * (MAX_WARPS - MAX_STAGE_OPS + 1));

/// For each window a flag for a barrier that did not open, and then one for leaving. A warp may still
/// be reading one window's flag while another sets the other's.
const FLAGS: u32 = PARAMS_LEN + 2 * Window::LEN;
const HAS_LEFT: u32 = 2;

/// A copy of the argument, two windows that take turns, and the flags.
#[derive(Clone, Copy)]
pub(super) struct Desk<'b> {
    block: &'b Block,
    memory: Shared,
}

impl<'b> Desk<'b> {
    /// Its floats.
    pub const LEN: u32 = FLAGS + 4;

    #[inline(always)]
    pub fn new(block: &'b Block) -> Self {
        Self { block, memory: block.shared(Self::LEN) }
    }

    /// One warp's part of what must be done in the first phase.
    #[inline(always)]
    pub fn set_up(self, params: &Params, warp: u32) {
        let part = (warp + MAX_WARPS - ARRIVING_WARP) % MAX_WARPS;
        self.block.copy_argument(params, self.memory, part);
        if part == 0 {
            self.memory.after(FLAGS).store(Default::default());
        }
    }

    /// One warp makes the copy of the argument that of the step which `call` names.
    #[inline(always)]
    pub fn adopt(self, call: Call) {
        let (last, second_slot) =
            (self.params().batch.report.sequence, self.params().batch.slots[1]);
        let sequence = last + u64::from(call.sequence().wrapping_sub(last as u32));
        let field = |offset: usize| self.memory.after(offset as u32 / 4);
        // Until all lanes have read what the first is about to write.
        self.block.join_lanes();
        for _ in each_lane(1) {
            field(offset_of!(Params, batch.report.sequence)).write(sequence);
            field(offset_of!(Params, batch.slots)).write([call.slot(), second_slot]);
            self.memory.after(FLAGS).write([0.0, 0.0, f32::from(u8::from(call.has_left()))]);
        }
    }

    #[inline(always)]
    pub fn has_left(self) -> bool {
        self.memory.get(FLAGS + HAS_LEFT) != 0.0
    }

    #[inline(always)]
    pub fn window(self, turn: u32) -> Window {
        Window::new(self.memory.part(PARAMS_LEN + turn * Window::LEN, Window::LEN))
    }

    /// Whether the block gave up at the barrier before the ticket's stage.
    #[inline(always)]
    pub fn has_stalled(self, ticket: Ticket) -> bool {
        self.memory.get(FLAGS + ticket.turn()) != 0.0
    }

    /// Of that barrier, from 1.
    #[inline(always)]
    pub fn barrier_number(self, ticket: Ticket) -> u32 {
        self.window(ticket.turn()).instruction(0).head.stage - self.params().first_stage
    }

    /// A phase in which the block passes the ticket's barrier, if it has yet to.
    #[inline(always)]
    pub fn end_turn(self, ticket: Ticket) {
        for warp in self.block.phase() {
            if warp == WAITING_WARP && ticket.has_barrier() {
                let (params, number) = (self.params(), self.barrier_number(ticket));
                let barrier = Barrier::new(params.barrier, self.block);
                if !barrier.wait(number, ticket.is_last(), params.patience) {
                    self.memory.set(FLAGS + ticket.turn(), 1.0);
                }
                note(self.block, self, ticket, Note::Started);
            }
        }
    }

    /// Not to be kept across `adopt`.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub fn params(self) -> &'b Params {
        // SAFETY: the first phase has copied them, and only `adopt` writes there again.
        unsafe { self.memory.as_ref() }
    }
}

/// The barrier before an op, which a block passes when it first needs what lies behind.
pub(crate) struct Gate<'b> {
    desk: Desk<'b>,
    ticket: Cell<Ticket>,
}

impl Gate<'_> {
    #[inline(always)]
    pub fn pass(&self) {
        let ticket = self.ticket.replace(self.ticket.get().without_barrier());
        if ticket.has_barrier() {
            self.desk.end_turn(ticket);
        }
    }

    /// Whether the block gave up there.
    #[inline(always)]
    pub fn has_stalled(&self) -> bool {
        self.desk.has_stalled(self.ticket.get())
    }

    /// Has another function do a part of the op. It gets the ticket, and gives it back.
    #[inline(always)]
    pub fn lend(&self, part: impl FnOnce(Ticket) -> Ticket) {
        self.ticket.set(part(self.ticket.get()));
    }
}

/// Runs `body`, which captures nothing, as a function of its own. It gets the settings and the context
/// of the ticket's op, and the `argument`. The ticket then says whether it has passed the barrier.
#[inline(always)]
pub(crate) fn enter(
    block: &Block,
    ticket: Ticket,
    argument: u32,
    body: impl Fn(&Settings, &Context, u32),
) -> Ticket {
    Ticket(block.apart(
        ticket.0,
        argument,
        #[inline(always)]
        move |block, ticket, argument| {
            let (desk, ticket) = (Desk::new(block), Ticket(ticket));
            let (params, window) = (desk.params(), desk.window(ticket.turn()));
            let Ready { head, operands, share, .. } = window.instruction(ticket.index());
            let gate = Gate { desk, ticket: Cell::new(ticket) };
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
            gate.ticket.get().0
        },
    ))
}
