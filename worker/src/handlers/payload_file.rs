//! The file that `-payload-file` asks for.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

/// Removed when dropped, unless it is to be kept.
pub struct PayloadFile {
    pub path: PathBuf,
    keep: bool,
    _locked: File,
}

impl PayloadFile {
    /// A worker's only slot uses `wanted` itself, unless another worker's job has it. Any other job
    /// gets a file beside it.
    pub fn write(wanted: &Path, only_slot: bool, keep: bool, payload: &[u8]) -> io::Result<Self> {
        let (mut file, path) = match if only_slot { take(wanted)? } else { None } {
            Some(file) => (file, wanted.to_owned()),
            None => beside(wanted)?.keep()?,
        };
        let written = file.write_all(payload);
        let file = Self { path, keep: keep && written.is_ok(), _locked: file };
        written.map(|()| file)
    }
}

impl Drop for PayloadFile {
    fn drop(&mut self) {
        if !self.keep {
            // The job may have moved it.
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

fn take(path: &Path) -> io::Result<Option<File>> {
    let mut options = File::options();
    let file = options
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path)?;
    // With no links left, its last holder removed it between our open and our lock.
    if file.try_lock().is_err() || file.metadata()?.nlink() == 0 {
        return Ok(None);
    }
    file.set_len(0)?;
    Ok(Some(file))
}

/// A new file in the same folder and with the same extension.
pub fn beside(path: &Path) -> io::Result<NamedTempFile> {
    let mut prefix = path.file_stem().unwrap_or_default().to_owned();
    prefix.push(".");
    let suffix = path
        .extension()
        .map(|extension| OsString::from_iter([".".as_ref(), extension]))
        .unwrap_or_default();
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    tempfile::Builder::new().prefix(&prefix).suffix(&suffix).tempfile_in(folder)
}
