//! A model's image as a package of its own, so that either it or the library can be updated alone.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use deltastep_image::{Identity, Image};

use super::VERSION;
use super::deb::{self, Package};
use super::tree::{Content, Tree};

/// An image that has been verified.
pub struct Model {
    path: PathBuf,
    /// The file's name, as a package's may be spelt.
    stem: String,
    package_name: String,
    version: String,
    identity: Identity,
}

impl Model {
    pub fn open(path: &Path, version: &str) -> Result<Self> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".+~".contains(c);
        ensure!(
            version.starts_with(|c: char| c.is_ascii_digit()) && version.chars().all(is_plain),
            "--model-version is {version:?}, but must start with a digit and have only letters, digits and .+~"
        );
        let verify = || -> Result<_> {
            // Opening a pipe might never end.
            ensure!(path.is_file(), "it is not a file");
            let buffer = &mut vec![0; 1 << 16];
            let image = Image::open(File::open(path)?, buffer)?;
            ensure!(image.size_bytes() < deb::MAX_BYTES, "a .deb holds 10 GB at most");
            Ok(image.verify_identity(buffer).map(|()| image.identity())?)
        };
        let identity = verify().with_context(|| format!("cannot ship {}", path.display()))?;
        let stem = plain_name(&path.file_stem().unwrap_or_default().to_string_lossy());
        let package_name = format!("deltastep-model-{stem}");
        Ok(Self { path: path.into(), stem, package_name, version: version.into(), identity })
    }

    pub fn package(&self) -> Package<'_> {
        Package {
            name: &self.package_name,
            version: &self.version,
            architecture: "all",
            depends: format!("deltastep (>= {VERSION})"),
            description: format!("the model image {}", self.identity),
        }
    }

    pub fn tree(&self) -> Tree {
        let mut tree = Tree::default();
        tree.add(
            &format!("share/deltastep/models/{}.dstep", self.stem),
            Content::File(self.path.clone()),
        );
        tree
    }
}

/// In lower case, with a hyphen for whatever the name of a package may not have.
fn plain_name(name: &str) -> String {
    let plain =
        |c: char| if c.is_ascii_alphanumeric() || c == '.' { c.to_ascii_lowercase() } else { '-' };
    name.chars().map(plain).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_or_version_can_add_a_field_or_a_folder() {
        assert_eq!(plain_name("Qwen3.5_é\nDepends: x/y"), "qwen3.5---depends--x-y");
        let image = crate::tools::root().join("examples/cartpole/cartpole.dstep");
        assert!(Model::open(&image, "2.1~rc1").is_ok());
        for version in ["", "v1", "1\nDepends: x", "1/2"] {
            assert!(Model::open(&image, version).is_err(), "{version}");
        }
        assert!(Model::open(&image.with_file_name("train.py"), "1").is_err());
    }
}
