//! What the text of an image must and must not hold.

use anyhow::{Result, bail, ensure};
use deltastep_ptx::Image;

/// Only the fast prefill may have these.
const INEXACT: [(&str, &str); 8] = [
    (".approx", "an approximation differs from the CPU's result"),
    ("div.full", "an approximation differs from the CPU's result"),
    (".ftz", "the CPU keeps subnormal numbers"),
    ("add.f32", "without .rn, ptxas may fuse it with a multiplication"),
    ("sub.f32", "without .rn, ptxas may fuse it with a multiplication"),
    ("mul.f32", "without .rn, ptxas may fuse it with an addition"),
    ("mad.f32", "its rounding depends on the GPU"),
    (".m16n8k16", "a tensor core adds floats in an order of its own"),
];

const FORBIDDEN: [(&str, &str); 5] = [
    ("trap", "a trap destroys the context that other libraries share"),
    (".local", "a register array landed in memory"),
    ("_RN", "a function was not inlined"),
    ("anon_", "a constant table landed in memory"),
    (".nc", "only memory that no launch writes may bypass coherence"),
];

pub fn check(image: &Image, text: &str, max_bytes: usize, is_exact: bool) -> Result<()> {
    let (major, minor) = image.ptx_version;
    for directive in
        [format!(".version {major}.{minor}"), format!(".target sm_{}", image.architecture)]
    {
        ensure!(text.lines().any(|line| line == directive), "it does not say `{directive}`");
    }
    ensure!(
        text.contains("griddepcontrol.wait") == image.starts_early,
        "an image that starts early, and no other, must wait for the launch ahead"
    );
    for (number, line) in (1..).zip(text.lines()) {
        let mut words = FORBIDDEN.iter().chain(INEXACT.iter().filter(|_| is_exact));
        if let Some((_, reason)) = words.find(|(word, _)| line.contains(word)) {
            bail!("line {number}, `{line}`: {reason}");
        }
    }
    ensure!(text.len() <= max_bytes, "{} bytes, above {max_bytes}", text.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use deltastep_ptx::DELTA_STEP;

    use super::*;

    #[test]
    fn an_instruction_that_changes_bits_is_refused() {
        let image = &DELTA_STEP.images[1];
        let mut text = vec![0; image.code.text.len];
        assert!(image.code.text.unpack(&mut text));
        let text = str::from_utf8(&text).unwrap();
        check(image, text, text.len(), true).unwrap();
        for (good, bad) in [("mul.rn.f32", "mul.f32"), ("sqrt.rn.f32", "sqrt.approx.f32")] {
            let error = check(image, &text.replacen(good, bad, 1), usize::MAX, true).unwrap_err();
            assert!(error.to_string().contains(bad), "{error}");
        }
    }
}
