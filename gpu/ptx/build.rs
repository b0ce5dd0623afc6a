//! Deflates the PTX beside this file to a fifth of its size, with any kernels that were compiled from it.
//!
//! `DELTASTEP_CUBINS` names a folder of those, as `cargo xtask cubins` fills it. A file there is called
//! `MODULE.CRC.sm_TARGET.ANYTHING.cubin`, with the CRC-32 of its PTX in hexadecimal, so a stale one is
//! never taken. Files for one target are offered to the driver in the order of their names.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CUBINS: &str = "DELTASTEP_CUBINS";

fn main() -> Result<()> {
    println!("cargo::rerun-if-env-changed={CUBINS}");
    // A new module changes no PTX that was there before.
    println!("cargo::rerun-if-changed=lib.rs");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut cubins = Vec::new();
    if let Some(folder) = env::var_os(CUBINS).filter(|folder| !folder.is_empty()) {
        println!("cargo::rerun-if-changed={}", folder.display());
        let unreadable = |error| format!("{CUBINS} is {}: {error}", folder.display());
        cubins = files(Path::new(&folder), ".cubin").map_err(unreadable)?;
    }
    for (name, path) in files(Path::new("."), ".ptx")? {
        println!("cargo::rerun-if-changed={name}");
        let (text, module) = (fs::read(path)?, name.split('.').next().unwrap_or_default());
        let prefix = format!("{module}.{:08x}.sm_", crc32fast::hash(&text));
        let mut compiled = String::new();
        for (name, path) in &cubins {
            if let Some((target, _)) = name.strip_prefix(&prefix).and_then(|it| it.split_once('.'))
            {
                compiled += &format!(
                    "({}, {}),",
                    target.parse::<u32>()?,
                    pack(&out, name, &fs::read(path)?)?
                );
            }
        }
        let text = pack(&out, &name, &[&text[..], b"\0"].concat())?;
        fs::write(
            out.join(name + ".rs"),
            format!("Code {{ text: {text}, compiled: &[{compiled}] }}"),
        )?;
    }
    Ok(())
}

/// The names and paths in a folder that have this ending, in order.
fn files(folder: &Path, ending: &str) -> Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let (name, path) = entry.map(|it| (it.file_name().into_string(), it.path()))?;
        files.extend(name.ok().filter(|name| name.ends_with(ending)).map(|name| (name, path)));
    }
    files.sort();
    Ok(files)
}

/// Writes the deflated bytes, and gives the expression that names them.
fn pack(out: &Path, name: &str, bytes: &[u8]) -> Result<String> {
    fs::write(out.join(name), miniz_oxide::deflate::compress_to_vec(bytes, 4))?;
    Ok(format!("Packed {{ len: {}, deflated: include_bytes!({name:?}) }}", bytes.len()))
}
