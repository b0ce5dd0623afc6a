//! Files that appear whole or not at all.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::failure::Failure;

/// A place that a command will write to, checked before the work starts.
pub struct OutputFile {
    /// With links resolved, so that the rename replaces a link's target and not the link.
    path: PathBuf,
}

impl OutputFile {
    /// Checks that `path` can become a file without harm to `input`. Writes nothing.
    pub fn new(path: &Path, input: &Path) -> Result<Self, Failure> {
        let resolved = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        if fs::canonicalize(input).is_ok_and(|input| input == resolved) {
            return Err(unwritable(path, "it is the input; choose another name"));
        }
        // A rename would replace a device or a pipe rather than write to it.
        if resolved.exists() && !resolved.is_file() {
            return Err(unwritable(path, "it is not a regular file"));
        }
        if !folder_of(&resolved).is_dir() {
            return Err(unwritable(path, "its folder does not exist"));
        }
        Ok(Self { path: resolved })
    }

    /// Writes `bytes` under a temporary name, then renames. A failure leaves no trace.
    pub fn write(&self, bytes: &[u8]) -> Result<(), Failure> {
        self.replace(bytes).map_err(|error| unwritable(&self.path, error))
    }

    fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        // `File::create_new` follows the umask, where `tempfile`'s own files are private.
        let mut temporary = tempfile::Builder::new()
            .prefix(".deltastep-")
            .make_in(folder_of(&self.path), |path| File::create_new(path))?;
        let file = temporary.as_file_mut();
        if let Ok(existing) = fs::metadata(&self.path) {
            file.set_permissions(existing.permissions())?;
        }
        file.write_all(bytes)?;
        // Otherwise a power cut could leave the new name on a file without contents.
        file.sync_all()?;
        temporary.persist(&self.path)?;
        Ok(())
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn unwritable(path: &Path, reason: impl Display) -> Failure {
    Failure::Input(format!("cannot write {}: {reason}", path.display()))
}
