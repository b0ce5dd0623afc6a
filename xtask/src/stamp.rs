//! A record of the files from which the PTX was last made in full and held to its limits.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};

const FILE: &str = "gpu/ptx/sources.sha256";

/// The kernels, their images, and all that compiles or judges those.
const COVERED: [&str; 11] = [
    "gpu/Cargo.toml",
    "gpu/src",
    "gpu/ptx",
    "Cargo.toml",
    "xtask/src/assemble.rs",
    "xtask/src/cubins.rs",
    "xtask/src/lint.rs",
    "xtask/src/modules.rs",
    "xtask/src/ptx.rs",
    "xtask/src/text.rs",
    "xtask/src/tools.rs",
];

pub fn write(root: &Path) -> Result<()> {
    Ok(fs::write(root.join(FILE), digest(root)?)?)
}

/// Whether none of them has changed since.
pub fn holds(root: &Path) -> Result<bool> {
    Ok(fs::read_to_string(root.join(FILE)).ok() == Some(digest(root)?))
}

fn digest(root: &Path) -> Result<String> {
    let (mut left, mut hash) = (COVERED.map(PathBuf::from).to_vec(), Sha256::new());
    while let Some(name) = left.pop() {
        let path = root.join(&name);
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                left.push(name.join(entry?.file_name()));
            }
            left.sort();
        } else if name != Path::new(FILE) {
            hash.update(Sha256::digest(name.as_os_str().as_encoded_bytes()));
            hash.update(Sha256::digest(fs::read(path)?));
        }
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).chain(["\n".into()]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_or_a_new_file_voids_it() {
        let root = tempfile::tempdir().unwrap();
        let put = |name: &str, text: &str| {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        COVERED.iter().filter(|name| name.contains('.')).for_each(|name| put(name, ""));
        put("gpu/src/ops/a.rs", "");
        put("gpu/ptx/a.ptx", "");
        for name in ["gpu/src/ops/a.rs", "gpu/src/b.rs", "gpu/ptx/a.ptx", "xtask/src/lint.rs"] {
            write(root.path()).unwrap();
            assert!(holds(root.path()).unwrap());
            put(name, "changed");
            assert!(!holds(root.path()).unwrap(), "{name}");
        }
    }
}
