//! Writes the files that weft makes, so that a reader sees the old contents or the new and nothing between.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

/// The mode of a program, before the umask.
pub const EXECUTABLE: u32 = 0o777;

/// Whether both paths lead to one regular file.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// Replaces the file at `path`, or the one that a symbolic link there leads to. A device or a pipe is written to
/// instead. The umask applies to `mode`.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return fs::write(path, bytes);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let mut builder = tempfile::Builder::new();
    builder.prefix(".weft").permissions(Permissions::from_mode(mode));
    // The error would name the temporary file, which means nothing to the user.
    let created = builder.tempfile_in(path.parent().unwrap_or(&path)).map_err(|error| io::Error::from(error.kind()));
    let mut file = created?;
    file.as_file_mut().write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(&path).map(drop).map_err(|failure| failure.error)
}
