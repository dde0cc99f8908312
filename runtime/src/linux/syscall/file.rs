//! Calls on paths and descriptors: /proc/self shows the guest, and weft's own descriptors stay out of sight.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use super::{Call, convert};
use crate::host::{Errno, Outcome, Sysno, address_of};
use crate::kernel::table::{Argument, Follow};
use crate::linux::procfs::{self, ProgramLink, Special};
use crate::linux::{Thread, user};

/// Calls whose handlers do nothing unless there is a hidden descriptor.
pub(super) const DIRECT_UNLESS_HIDING: [Sysno; 5] =
    [Sysno::dup2, Sysno::dup3, Sysno::close_range, Sysno::getdents, Sysno::getdents64];

impl Call {
    /// The descriptor that the path in argument `index` is relative to.
    pub(super) fn directory_of(&self, index: usize) -> u64 {
        match index.checked_sub(1) {
            Some(before) if self.row.arguments[before] == Argument::Directory => self.arguments[before],
            _ => libc::AT_FDCWD as u64,
        }
    }

    /// The position of the call's first path.
    pub(super) fn path_index(&self) -> usize {
        usize::from(self.row.arguments[0] == Argument::Directory)
    }

    fn follows(&self, follow: Follow) -> bool {
        let has = |argument: u8, flag: i32| self.arguments[usize::from(argument)] & flag as u64 != 0;
        match follow {
            Follow::Always => true,
            Follow::Never => false,
            Follow::UnlessFlag(flags) => !has(flags, libc::AT_SYMLINK_NOFOLLOW),
            Follow::IfFlag(flags) => has(flags, libc::AT_SYMLINK_FOLLOW),
            Follow::UnlessOpenFlag(flags) => !has(flags, libc::O_NOFOLLOW),
        }
    }

    fn replace_path(&mut self, index: usize, path: CString) {
        self.arguments[index] = address_of(path.as_c_str());
        self.paths[usize::from(self.paths[0].is_some())] = Some(path);
    }
}

/// Points the path in argument `index` at what the guest means by it. A path that cannot be read is the kernel's to
/// refuse.
pub(super) fn resolve_path(thread: &Thread, call: &mut Call, index: usize, follow: Follow) {
    let Ok(path) = user::read_path(call.arguments[index]) else { return };
    call.special = procfs::identify(call.directory_of(index), &path);
    if call.special == Some(Special::Exe)
        && call.follows(follow)
        && let Some(program) =
            ProgramLink::find(thread, call.directory_of(index), &path).and_then(|it| it.into_path(thread))
    {
        call.replace_path(index, program);
    } else if let Some(root) = &thread.process.root
        && let Some(inside) = root.find(Path::new(OsStr::from_bytes(path.as_bytes())), call.follows(follow))
        && let Ok(inside) = CString::new(inside.into_os_string().into_vec())
    {
        call.replace_path(index, inside);
    }
}

pub(super) fn open(thread: &mut Thread, call: &mut Call) -> Outcome {
    let mut flags = call.arguments[call.path_index() + 1];
    let how =
        (call.row.number == Sysno::openat2).then(|| convert::open_how(call, flags, call.arguments[3])).transpose()?;
    if let Some(how) = &how {
        (flags, call.arguments[2]) = (how[0], how.as_ptr() as u64);
        // These flags give the path a root or a limit of the guest's own choosing.
        if how[2] != 0 {
            call.arguments[1] = call.original[1];
        }
    }
    super::memory::before_opening(thread, call, flags as i32)?;
    let descriptor = call.pass(thread)?;
    call.special.map_or(Ok(descriptor), |special| procfs::opened(thread.process, special, descriptor, flags as i32))
}

pub(super) fn read_link(thread: &mut Thread, call: &mut Call) -> Outcome {
    let index = call.path_index();
    let link = || ProgramLink::find(thread, call.directory_of(index), &user::read_path(call.arguments[index]).ok()?);
    let Some(target) = call.special.filter(|&it| it == Special::Exe).and_then(|_| link()?.text()) else {
        return call.pass(thread);
    };
    let (buffer, size) = (call.arguments[index + 1], call.arguments[index + 2] as i32);
    let size = usize::try_from(size).ok().filter(|&size| size > 0).ok_or(Errno::EINVAL)?;
    let target = target.as_bytes();
    let length = target.len().min(size);
    thread.write_bytes(buffer, &target[..length]).map(|()| length as u64)
}

pub(super) fn duplicate(thread: &mut Thread, call: &mut Call) -> Outcome {
    thread.hidden.vacate(call.arguments[1]);
    call.pass(thread)
}

pub(super) fn close_range(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [mut first, last, flags] = [0, 1, 2].map(|index| u64::from(call.arguments[index] as u32));
    if first > last {
        return Err(Errno::EINVAL);
    }
    let range = first..=last;
    for hidden in
        thread.hidden.all().map(|hidden| hidden as u64).filter(|hidden| range.contains(hidden)).chain([last + 1])
    {
        if first < hidden {
            thread.call(Sysno::close_range, [first, hidden - 1, flags])?;
        }
        first = hidden + 1;
    }
    Ok(0)
}

/// Lists a folder, without the hidden descriptors if it is /proc/self/fd or fdinfo.
pub(super) fn list(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [descriptor, buffer, ..] = call.arguments;
    let lists_descriptors = thread.hidden.any()
        && procfs::path_of(&(descriptor as i32)).is_some_and(|path| {
            (path.ends_with("fd") || path.ends_with("fdinfo")) && path.parent().is_some_and(procfs::is_own_folder)
        });
    loop {
        let length = call.pass(thread)?;
        if !lists_descriptors || length == 0 {
            return Ok(length);
        }
        // Both kinds of entry have their length after two words, and then the name, with a type before it in the newer.
        let name_start = if call.row.number == Sysno::getdents64 { 19 } else { 18 };
        let mut entries = vec![0; length as usize];
        user::read_bytes(buffer, &mut entries)?;
        let (mut rest, mut shown) = (&entries[..], Vec::new());
        while let Some(&[low, high]) = rest.get(16..18)
            && let Some((entry, after)) =
                rest.split_at_checked(usize::from(u16::from_le_bytes([low, high])).max(name_start))
        {
            let name =
                std::ffi::CStr::from_bytes_until_nul(&entry[name_start..]).ok().and_then(|name| name.to_str().ok());
            if !name.and_then(|name| name.parse().ok()).is_some_and(|number| thread.hidden.contains(number)) {
                shown.extend_from_slice(entry);
            }
            rest = after;
        }
        if !shown.is_empty() {
            return thread.write_bytes(buffer, &shown).map(|()| shown.len() as u64);
        }
    }
}
