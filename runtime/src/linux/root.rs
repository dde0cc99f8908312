//! A folder that stands in front of the host's root, as with qemu-user's `-L`: an absolute path means the file in the
//! folder if there is one, and otherwise the host's.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

/// The kernel follows this many links in one path.
const MAX_LINKS: usize = 40;
/// These are always the host's, though an unpacked root has empty folders for them.
const HOST_FOLDERS: [&str; 4] = ["/proc", "/sys", "/dev", "/tmp"];

#[derive(Clone, Debug)]
pub struct Root(pub PathBuf);

impl Root {
    /// The host's path for `path`, if the root has such a file. Links are followed inside the root, the last one only
    /// if `follows_last`.
    pub fn find(&self, path: &Path, follows_last: bool) -> Option<PathBuf> {
        if !path.is_absolute() || HOST_FOLDERS.iter().any(|folder| path.starts_with(folder)) {
            return None;
        }
        let names_folder = matches!(path.as_os_str().as_encoded_bytes(), [.., b'/'] | [.., b'/', b'.']);
        let (mut found, mut depth, mut links) = (self.0.clone(), 0, 0);
        let mut rest = path.to_owned();
        'path: loop {
            let mut components = rest.components();
            while let Some(component) = components.next() {
                match component {
                    Component::RootDir => (found, depth) = (self.0.clone(), 0),
                    Component::ParentDir if depth > 0 => depth -= usize::from(found.pop()),
                    Component::Normal(name) => {
                        found.push(name);
                        let is_last = components.as_path() == OsStr::new("");
                        match fs::read_link(&found) {
                            Ok(_) if is_last && !follows_last && !names_folder => depth += 1,
                            Ok(target) if links < MAX_LINKS => {
                                found.pop();
                                links += 1;
                                rest = target.components().chain(components).collect();
                                continue 'path;
                            }
                            // The kernel will find the loop too.
                            Ok(_) => return Some(found),
                            Err(error) if error.kind() == ErrorKind::InvalidInput => depth += 1,
                            Err(_) => return None,
                        }
                    }
                    _ => {}
                }
            }
            if names_folder {
                found.push("");
            }
            return (depth > 0).then_some(found);
        }
    }
}

/// The host's path for one that is to be opened, with or without a root.
pub fn resolve(root: Option<&Root>, path: &Path) -> PathBuf {
    root.and_then(|root| root.find(path, true)).unwrap_or_else(|| path.to_owned())
}
