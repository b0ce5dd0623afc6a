//! The sort of routes by expert.

use deltastep_gpu::ops::{Settings, experts as kernel};

use crate::{Buffer, Builder, Indices};

/// The outputs of [`Builder::compact`].
///
/// With k routes for each token, route r of a call is piece r % k of row r / k, counting through all
/// tokens of all slots. A sorted row thus holds the routes of any slots, and so is of use only to later
/// ops of the same call.
#[derive(Clone, Copy, Debug)]
pub struct Compacted {
    routes: Buffer,
    sorted_ids: Indices,
    positions: Indices,
    owners: Indices,
}

impl Compacted {
    /// - `routes`, k times as wide as x, gets the input of each sorted route.
    /// - `sorted_ids` gets its expert, for [`Linear::with_experts`](crate::Linear::with_experts).
    /// - `positions` gets where each of a token's routes went, for
    ///   [`Route::with_positions`](crate::Route::with_positions).
    /// - `owners` gets the row that each sorted route came from. Give it to every op that works on
    ///   sorted routes, so that a fault in one fails the right slot.
    pub const fn new(
        routes: Buffer,
        sorted_ids: Indices,
        positions: Indices,
        owners: Indices,
    ) -> Self {
        Self { routes, sorted_ids, positions, owners }
    }
}

impl Builder<'_> {
    /// Sorts the routes of all tokens of a call by their `ids`, so that a linear map reads each
    /// expert's weights once for many. Routes to the same expert keep their order.
    ///
    /// An id that is not below `experts` fails its slot's step.
    pub const fn compact(&mut self, experts: usize, x: Buffer, ids: Indices, output: Compacted) {
        let (mut op, routes) = (self.begin("compact"), ids.width());
        op.reads("x", x, x.width());
        op.reads("ids", ids.0, routes);
        op.experts(experts);
        op.routes(routes);
        op.writes("routes", output.routes, routes.saturating_mul(x.width()));
        op.writes("sorted_ids", output.sorted_ids.0, routes);
        op.writes("positions", output.positions.0, routes);
        op.writes("owners", output.owners.0, routes);
        if op.has_failed() {
            return;
        }
        let pieces = kernel::Pieces::new(routes as u32, x.width() as u32);
        op.end(Settings::Compact(kernel::Compact { pieces, experts: experts as u32 }));
    }
}
