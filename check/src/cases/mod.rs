//! The catalogue: small seeded programs that cover every op, in one file for each family.

mod attention;
mod experts;
#[cfg(feature = "grad")]
mod grad_norm;
#[cfg(feature = "grad")]
mod grad_rho;
mod linear;
mod network;
mod recurrent;
mod rows;
mod step;
mod tokens;

pub use attention::AttentionCase;
use deltastep::Dtype;
use deltastep_reference::Rng;
pub use network::network;
pub use step::{fused_step, step_input_widths};
pub use tokens::sampling_words;

use crate::Twin;

/// Each lists the cases of one family of ops.
const FAMILIES: &[fn() -> Vec<Case>] = &[
    step::cases,
    rows::cases,
    recurrent::cases,
    linear::cases,
    tokens::cases,
    experts::cases,
    attention::cases,
    network::cases,
    #[cfg(feature = "grad")]
    grad_norm::cases,
    #[cfg(feature = "grad")]
    grad_rho::cases,
];

type Record = dyn Fn(&mut Twin, &mut Rng, Dtype);

/// A named program that exists for each type of float.
pub struct Case {
    name: String,
    record: Box<Record>,
}

impl Case {
    /// `record` writes the program into an empty twin, with its activations in the given type.
    pub fn new(
        name: impl Into<String>,
        record: impl Fn(&mut Twin, &mut Rng, Dtype) + 'static,
    ) -> Self {
        Self { name: name.into(), record: Box::new(record) }
    }

    /// What it covers.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The program for one type. Its numbers follow from the name, so other cases do not move them.
    pub fn twin(&self, dtype: Dtype) -> Twin {
        let mix = |seed: u64, byte: u8| Rng::new(seed ^ u64::from(byte)).next_u64();
        let seed = self.name.bytes().fold(0, mix);
        let mut twin = Twin::new();
        twin.seed = seed;
        (self.record)(&mut twin, &mut Rng::new(seed), dtype);
        twin
    }
}

/// The cases of all families.
pub fn cases() -> Vec<Case> {
    FAMILIES.iter().flat_map(|family| family()).collect()
}
