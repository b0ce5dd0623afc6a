//! From the C library's source to its header.

use std::fs;

use anyhow::{Result, anyhow, ensure};

use crate::tools;

/// Rewrites the committed header, or holds it against the source.
pub fn run(only_checks: bool) -> Result<()> {
    let (capi, mut text) = (tools::root().join("capi"), Vec::new());
    let config =
        cbindgen::Config::from_file(capi.join("cbindgen.toml")).map_err(|it| anyhow!(it))?;
    let builder = cbindgen::Builder::new().with_config(config).with_src(capi.join("src/lib.rs"));
    builder.generate()?.write(&mut text);
    let path = capi.join("include/deltastep.h");
    if only_checks {
        ensure!(fs::read(&path)? == text, "{} is stale: run `cargo xtask header`", path.display());
        return Ok(());
    }
    Ok(fs::write(path, text)?)
}
