//! The `--prefill-mode` option, and what the user is told about it.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use deltastep::{Device, PrefillMode};

use crate::console;

/// The relative L2 error that the fast mode must keep to.
pub const FAST_TOLERANCE: f64 = 1e-2;

/// Parses the option.
pub fn mode() -> impl TypedValueParser<Value = PrefillMode> {
    PossibleValuesParser::new(["exact", "fast"])
        .map(|name| if name == "fast" { PrefillMode::Fast } else { PrefillMode::Exact })
}

/// Says why, if `device` has given another mode than was asked for.
pub fn note_fallback(asked: PrefillMode, given: PrefillMode, device: &Device) {
    if asked != given {
        console::note(format_args!("the prefill runs in the {given} mode: {}", lack(device)));
    }
}

/// Why `device` has no fast mode.
pub fn lack(device: &Device) -> String {
    match device.gpu() {
        Some(_) => {
            format!("the fast mode needs the tensor cores of an Orin or later, not {device}")
        }
        None => "the fast mode needs a GPU's tensor cores, and this is the CPU".into(),
    }
}

/// Says so, if any tokens were taken twice.
pub fn note_redone(tokens: usize) {
    if tokens > 0 {
        console::note(format_args!(
            "{tokens} tokens overflowed in the fast mode, and were taken again in the exact one"
        ));
    }
}
