//! Tar archives whose bytes follow from their tree alone.

use std::env;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

use super::tree::{Content, Tree};

/// The date of every file: `SOURCE_DATE_EPOCH`, or the start of 2020. Some tools take 0 for no date.
pub fn date() -> Result<u64> {
    let given = env::var("SOURCE_DATE_EPOCH").ok();
    given
        .map_or(Ok(1_577_836_800), |text| text.parse())
        .context("SOURCE_DATE_EPOCH must be in seconds")
}

pub fn write(to: impl Write, tree: &Tree) -> Result<()> {
    let mut archive = Builder::new(BufWriter::with_capacity(1 << 16, to));
    for (path, content) in &tree.0 {
        let mut header = Header::new_gnu();
        header.set_entry_type(match content {
            Content::Folder => EntryType::Directory,
            Content::Link(_) => EntryType::Symlink,
            _ => EntryType::Regular,
        });
        header.set_mode(content.mode());
        header.set_size(content.size_bytes()?);
        header.set_mtime(date()?);
        header.set_uid(0);
        header.set_gid(0);
        match content {
            Content::Folder => archive.append_data(&mut header, format!("{path}/"), io::empty()),
            Content::Text(text) => archive.append_data(&mut header, path, text.as_bytes()),
            Content::File(from) | Content::Program(from) => {
                archive.append_data(&mut header, path, File::open(from)?)
            }
            Content::Link(to) => archive.append_link(&mut header, path, to),
        }?;
    }
    Ok(archive.into_inner()?.flush()?)
}

pub fn write_gzip(to: impl Write, tree: &Tree) -> Result<()> {
    // Weights hardly shrink, however long it is tried.
    let mut gzip = GzEncoder::new(to, Compression::fast());
    write(&mut gzip, tree)?;
    Ok(gzip.finish().map(drop)?)
}
