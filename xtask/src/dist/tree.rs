//! The files of a package, by their paths.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::VERSION;
use crate::tools;

#[derive(Clone)]
pub enum Content {
    Folder,
    Text(String),
    File(PathBuf),
    /// A file that may be run.
    Program(PathBuf),
    Link(String),
}

impl Content {
    pub fn mode(&self) -> u32 {
        if matches!(self, Self::Text(_) | Self::File(_)) { 0o644 } else { 0o755 }
    }

    pub fn size_bytes(&self) -> Result<u64> {
        Ok(match self {
            Self::Text(text) => text.len() as u64,
            Self::File(path) | Self::Program(path) => {
                fs::metadata(path).with_context(|| path.display().to_string())?.len()
            }
            Self::Folder | Self::Link(_) => 0,
        })
    }
}

/// In order, so each folder comes before what it holds.
#[derive(Default)]
pub struct Tree(pub BTreeMap<String, Content>);

impl Tree {
    /// What is installed below a prefix, from the `build` folder and the checkout.
    pub fn of_product(build: &Path) -> Result<Self> {
        let (root, mut tree) = (tools::root(), Self::default());
        tree.add("bin/deltastep", Content::Program(build.join("deltastep")));
        tree.add("include/deltastep.h", Content::File(root.join("capi/include/deltastep.h")));
        tree.add("lib/libdeltastep_c.a", Content::File(build.join("libdeltastep_c.a")));
        tree.add("lib/libdeltastep_c.so.0", Content::Program(build.join("libdeltastep_c.so")));
        tree.add("lib/libdeltastep_c.so", Content::Link("libdeltastep_c.so.0".into()));
        for (folder, name) in [
            ("pkgconfig", "deltastep.pc"),
            ("cmake/deltastep", "deltastep-config.cmake"),
            ("cmake/deltastep", "deltastep-config-version.cmake"),
        ] {
            let text = fs::read_to_string(root.join("capi/package").join(name))?;
            tree.add(
                &format!("lib/{folder}/{name}"),
                Content::Text(text.replace("@VERSION@", VERSION)),
            );
        }
        for name in ["LICENSE-APACHE", "LICENSE-MIT", "README.md"] {
            tree.add(&format!("share/doc/deltastep/{name}"), Content::File(root.join(name)));
        }
        for entry in fs::read_dir(root.join("docs"))? {
            let path = entry?.path();
            if let Some(name) = path
                .file_name()
                .and_then(|it| it.to_str())
                .filter(|it| it.ends_with(".md") || it.ends_with(".svg"))
            {
                tree.add(&format!("share/doc/deltastep/docs/{name}"), Content::File(path.clone()));
            }
        }
        Ok(tree)
    }

    /// Adds its folders too.
    pub fn add(&mut self, path: &str, content: Content) {
        for (end, _) in path.match_indices('/') {
            self.0.insert(path[..end].into(), Content::Folder);
        }
        self.0.insert(path.into(), content);
    }

    /// The same within a folder.
    pub fn below(&self, folder: &str) -> Self {
        let mut tree = Self::default();
        self.0
            .iter()
            .for_each(|(path, content)| tree.add(&format!("{folder}/{path}"), content.clone()));
        tree
    }

    /// Each file is replaced whole, so a program that is running keeps its old one.
    pub fn copy_to(&self, prefix: &Path) -> Result<()> {
        for (name, content) in &self.0 {
            let (path, draft) = (prefix.join(name), prefix.join(format!("{name}.draft")));
            let finish = || {
                fs::set_permissions(&draft, fs::Permissions::from_mode(content.mode()))?;
                fs::rename(&draft, &path)
            };
            match content {
                Content::Folder => fs::create_dir_all(&path),
                Content::Text(text) => fs::write(&draft, text).and_then(|()| finish()),
                Content::File(from) | Content::Program(from) => {
                    fs::copy(from, &draft).and_then(|_| finish())
                }
                Content::Link(to) => {
                    let _ = fs::remove_file(&draft);
                    symlink(to, &draft).and_then(|()| fs::rename(&draft, &path))
                }
            }
            .with_context(|| format!("cannot install {}", path.display()))?;
        }
        Ok(())
    }
}
