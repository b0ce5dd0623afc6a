//! Debian packages.

use std::fs::File;
use std::io::Seek;

use anyhow::{Result, ensure};

use super::tarball;
use super::tree::{Content, Tree};

/// An `ar` archive has ten digits for a member's size.
pub const MAX_BYTES: u64 = 9_999_999_999;

/// What a package says of itself. No field has a line break.
pub struct Package<'p> {
    pub name: &'p str,
    pub version: &'p str,
    pub architecture: &'p str,
    pub depends: String,
    pub description: String,
}

pub fn write(to: &mut File, package: &Package<'_>, data: &Tree) -> Result<()> {
    let Package { name, version, architecture, depends, description } = package;
    let installed_kib =
        data.0.values().map(Content::size_bytes).sum::<Result<u64>>()?.div_ceil(1024);
    let fields = format!(
        "Package: {name}\nVersion: {version}\nArchitecture: {architecture}\n\
         Maintainer: the deltastep project\nInstalled-Size: {installed_kib}\nDepends: {depends}\n\
         Section: science\nPriority: optional\nDescription: {description}\n"
    );
    let mut control = Tree::default();
    control.add("control", Content::Text(fields));
    if data.0.keys().any(|path| path.ends_with(".so")) {
        control.add("triggers", Content::Text("activate-noawait ldconfig\n".into()));
    }

    let header = |name: &str, bytes| -> Result<_> {
        ensure!(bytes <= MAX_BYTES, "a .deb holds {MAX_BYTES} bytes at most");
        let mut header = ar::Header::new(name.into(), bytes);
        header.set_mode(0o100_644);
        header.set_mtime(tarball::date()?);
        Ok(header)
    };
    let mut archive = ar::Builder::new(to);
    archive.append(&header("debian-binary", 4)?, &b"2.0\n"[..])?;
    for (name, tree) in [("control.tar.gz", &control), ("data.tar.gz", data)] {
        let mut member = tempfile::tempfile_in(crate::tools::build_folder(""))?;
        tarball::write_gzip(&mut member, tree)?;
        member.rewind()?;
        archive.append(&header(name, member.metadata()?.len())?, member)?;
    }
    Ok(())
}
