//! A machine's files, read below a folder that stands for `/`.

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::str::FromStr;

/// The largest file of interest, `nvpmodel.conf`, has a few tens of KiB.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A folder. Whatever is missing or unreadable below it reads as nothing: which files exist
/// depends on the board, the release and the user's rights.
pub struct Folder(PathBuf);

impl Folder {
    /// The folder at `path`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// The folder at a relative `path` below this one.
    pub fn join(&self, path: &str) -> Self {
        Self(self.0.join(path))
    }

    /// The last part of this folder's path.
    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// A file's text, without the white space and the device tree's NUL around it.
    pub fn text(&self, path: &str) -> Option<String> {
        // Opening a pipe could wait for ever.
        let path = Some(self.0.join(path)).filter(|path| path.is_file())?;
        let mut bytes = Vec::new();
        File::open(path).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
        (!text.is_empty()).then(|| text.to_owned())
    }

    /// The one number in a file.
    pub fn number<T: FromStr>(&self, path: &str) -> Option<T> {
        self.text(path)?.parse().ok()
    }

    /// The entries of the folder at `path` whose names start with `prefix`, in order.
    pub fn entries(&self, path: &str, prefix: &str) -> Vec<Self> {
        let entries = fs::read_dir(self.0.join(path)).into_iter().flatten().flatten();
        let mut entries: Vec<Self> = entries.map(|entry| Self(entry.path())).collect();
        entries.retain(|entry| entry.name().starts_with(prefix));
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries
    }
}
