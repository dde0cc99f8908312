//! Lays out the stack that a program starts with.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use libc::{AT_EXECFN, AT_NULL, AT_PLATFORM, AT_RANDOM};

use crate::elf::Isa;

/// What a program is told as it starts.
pub struct Start<'a> {
    pub isa: Isa,
    pub path: &'a OsStr,
    pub arguments: &'a [OsString],
    pub environment: &'a [OsString],
    pub random: [u8; 16],
    /// Without the closing `AT_NULL`. The entries that point into the stack are filled in.
    pub auxiliary: Vec<[u64; 2]>,
}

/// Where the parts of a stack are.
pub struct Layout {
    pub pointer: u64,
    pub arguments: Range<u64>,
    pub environment: Range<u64>,
    /// As it is in the guest's memory, so that a 32-bit program has two entries in each element.
    pub auxiliary: Vec<[u64; 2]>,
}

impl Start<'_> {
    /// The bytes from the stack pointer up to `top`, with a `gap` under the strings.
    pub fn lay_out(mut self, top: u64, gap: u64) -> (Vec<u8>, Layout) {
        let mut text = self.random.to_vec();
        let mut add = |string: &OsStr| {
            text.extend(string.as_bytes());
            text.push(0);
            (text.len() - string.len() - 1) as u64
        };
        let platform = add(self.isa.platform().as_ref());
        let strings = self.arguments.iter().chain(self.environment).map(OsString::as_os_str).chain([self.path]);
        let offsets: Vec<_> = strings.map(add).collect();
        text.extend([0; 8]);
        let text_start = top.wrapping_sub(text.len() as u64);
        let addresses: Vec<u64> = offsets.iter().map(|&offset| text_start.wrapping_add(offset)).collect();
        let (arguments, rest) = addresses.split_at(self.arguments.len());
        let (environment, path) = (&rest[..rest.len() - 1], rest[rest.len() - 1]);
        for [key, value] in &mut self.auxiliary {
            match *key {
                AT_RANDOM => *value = text_start,
                AT_PLATFORM => *value = text_start.wrapping_add(platform),
                AT_EXECFN => *value = path,
                _ => {}
            }
        }
        self.auxiliary.push([AT_NULL, 0]);
        let count = [arguments.len() as u64];
        let words = [&count, arguments, &[0], environment, &[0], self.auxiliary.as_flattened()].concat();
        let size = self.isa.word_size();
        let pack =
            |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(size)));
        let (mut bytes, mut packed) = (pack(&words), pack(self.auxiliary.as_flattened()));
        packed.resize(packed.len().next_multiple_of(16) + if size == 4 { 16 } else { 0 }, 0);
        let auxiliary = packed.chunks_exact(16).map(bytemuck::pod_read_unaligned).collect();
        let pointer = text_start.wrapping_sub(gap + bytes.len() as u64) & !15;
        bytes.resize(text_start.wrapping_sub(pointer) as usize, 0);
        bytes.append(&mut text);
        (bytes, Layout { pointer, arguments: addresses[0]..rest[0], environment: rest[0]..path, auxiliary })
    }
}
