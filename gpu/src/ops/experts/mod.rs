//! Mixtures of experts: the router, and the four stages around the experts' linear maps.
//!
//! A token takes k routes, each to one expert. A buffer of routes is k pieces wide, and route r of a
//! launch is piece r % k of row r / k. Once `compact` has sorted the routes, a row holds those of any
//! tokens, and the operand `OWNERS` tells whose step a fault in one belongs to.

mod activate;
mod bias;
mod choice;
mod compact;
mod pieces;
mod route;
mod router;

pub use activate::Activate;
pub use bias::ExpertBias;
pub use compact::Compact;
pub use pieces::Pieces;
pub use route::Route;
pub use router::{MAX_GROUPS, Router};

/// The most routes of one token: each has a lane.
pub const MAX_ROUTES: u32 = crate::simt::WARP;
