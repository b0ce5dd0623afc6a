//! Files that appear whole or not at all.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use crate::error::{Error, Result};

/// A place to write to, checked before the work starts. It serves the command.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct OutputFile {
    /// With links resolved, so that the rename replaces a link's target and not the link.
    path: PathBuf,
}

/// A file that does not have its name yet. Dropping it leaves no trace, and neither does the
/// death of the process where the file system has nameless files.
#[doc(hidden)]
#[derive(Debug)]
pub struct Draft {
    output: OutputFile,
    file: File,
    temporary_name: Option<TempPath>,
}

impl OutputFile {
    /// Checks that `path` can become a file. Writes nothing.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let output = Self { path: fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()) };
        // A rename would replace a device or a pipe rather than write to it.
        let names_a_folder = path.as_os_str().as_encoded_bytes().last().is_none_or(|&b| b == b'/');
        if names_a_folder || output.path.exists() && !output.path.is_file() {
            return Err(output.unwritable("it is not a regular file"));
        }
        if !output.folder().is_dir() {
            return Err(output.unwritable("its folder does not exist"));
        }
        Ok(output)
    }

    /// Checks that writing it does not replace `input`.
    pub fn spare(&self, input: impl AsRef<Path>) -> Result<()> {
        if fs::canonicalize(input).is_ok_and(|input| input == self.path) {
            return Err(self.unwritable("it is the input; choose another name"));
        }
        Ok(())
    }

    /// Starts an empty file that can be written and read.
    pub fn draft(&self) -> Result<Draft> {
        if let Some(file) = nameless::create(self.folder()) {
            return Ok(Draft { output: self.clone(), file, temporary_name: None });
        }
        // `File::create_new` follows the umask, where `tempfile`'s own files are private.
        let named = temporary_name(self.folder(), |path| File::create_new(path));
        let (file, name) = named.map_err(|error| self.unwritable(error))?.into_parts();
        Ok(Draft { output: self.clone(), file, temporary_name: Some(name) })
    }

    /// Writes a whole file.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let draft = self.draft()?;
        draft.file().write_all(bytes).map_err(|error| self.unwritable(error))?;
        draft.commit()
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    fn unwritable(&self, reason: impl Display) -> Error {
        Error::new(format_args!("cannot write {}: {reason}", self.path.display()))
    }
}

impl Draft {
    /// The file.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Gives the file its name, in the place of any older one.
    pub fn commit(mut self) -> Result<()> {
        self.rename().map_err(|error| self.output.unwritable(error))
    }

    fn rename(&mut self) -> io::Result<()> {
        if let Ok(existing) = fs::metadata(&self.output.path) {
            self.file.set_permissions(existing.permissions())?;
        }
        // Otherwise a power cut could leave the new name on a file without contents.
        self.file.sync_all()?;
        // A link cannot replace a file, so a nameless one also gets a temporary name first.
        let link = |path: &Path| nameless::link(&self.file, path);
        let name = match self.temporary_name.take() {
            Some(name) => name,
            None => temporary_name(self.output.folder(), link)?.into_temp_path(),
        };
        Ok(name.persist(&self.output.path)?)
    }
}

/// Lets `make` put something under a new name in `folder`, which is removed on drop.
fn temporary_name<T>(
    folder: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(".deltastep-").make_in(folder, make)
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::{File, Path, io, temporary_name};

    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let open = || rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).ok();
        // A chroot may lack /proc, and a sandbox may refuse the link: find out before the work.
        let trial = open()?.into();
        temporary_name(folder, |path| link(&trial, path)).ok()?;
        Some(open()?.into())
    }

    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        let alias = format!("/proc/self/fd/{}", file.as_raw_fd());
        Ok(rustix::fs::linkat(CWD, alias, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::{File, Path, io};

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
