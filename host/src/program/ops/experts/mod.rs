//! Mixtures of experts: the router, and the four stages around the experts' linear maps.

mod activate;
mod bias;
mod compact;
mod route;
mod router;

pub use activate::Activate;
pub use bias::ExpertBias;
pub use compact::Compacted;
pub use route::Route;
pub use router::Router;

use crate::MatrixShape;
use crate::program::draft::Draft;

impl Draft<'_, '_> {
    const fn experts(&mut self, experts: usize) {
        self.range("the number of experts", experts, 1, MatrixShape::MAX_EXPERTS);
    }

    const fn routes(&mut self, routes: usize) {
        self.range("the number of routes", routes, 1, Router::MAX_ROUTES);
    }

    /// The elements that each of `routes` has in an output row of `width`.
    const fn piece_len(&mut self, width: usize, routes: usize) -> usize {
        self.routes(routes);
        self.require(
            width.is_multiple_of(routes),
            "the output's width",
            "a multiple of the routes",
        );
        if self.has_failed() { 0 } else { width / routes }
    }
}
