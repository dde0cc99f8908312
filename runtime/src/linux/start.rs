//! The stack that a program starts with. The guest gets the kernel's own, so that it grows and overflows as it would
//! natively; weft reads its arguments from it, moves off it, and writes the guest's in their place.

use std::ffi::{CStr, OsStr, OsString, c_char};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use libc::{AT_EXECFN, AT_NULL, AT_RANDOM};
use weft_translator::address::PAGE_SIZE;

use crate::elf::Isa;
use crate::host::{Sysno, address_of, system_call};
use crate::kernel::stack::{Layout, Start};

/// What the kernel put on the stack when it started weft.
pub struct InitialStack {
    pub arguments: Vec<OsString>,
    pub environment: Vec<OsString>,
    /// Without the closing `AT_NULL`.
    pub auxiliary: Vec<[u64; 2]>,
    /// The path that weft was started by.
    pub path: OsString,
    random: [u8; 16],
    used: Range<u64>,
}

/// The argument of `PR_SET_MM_MAP`.
#[repr(C)]
struct KernelView {
    code: [u64; 2],
    data: [u64; 2],
    heap: [u64; 2],
    stack: u64,
    arguments: [u64; 2],
    environment: [u64; 2],
    auxiliary: u64,
    auxiliary_size: u32,
    executable: i32,
}

impl InitialStack {
    /// # Safety
    /// `arguments` must be the array that the kernel made.
    pub unsafe fn read(arguments: *const *const c_char) -> Self {
        // SAFETY: the arguments, the environment and the auxiliary vector follow one another, each closed by a zero.
        unsafe {
            let string = |pointer: *const c_char| OsStr::from_bytes(CStr::from_ptr(pointer).to_bytes()).to_owned();
            let strings = |list: *const *const c_char| -> Vec<OsString> {
                (0..).map(|index| *list.add(index)).take_while(|it| !it.is_null()).map(string).collect()
            };
            let argument_list = strings(arguments);
            let environment_start = arguments.add(argument_list.len() + 1);
            let environment = strings(environment_start);
            let pairs = environment_start.add(environment.len() + 1).cast::<[u64; 2]>();
            let auxiliary = (0..).map(|index| *pairs.add(index)).take_while(|pair| pair[0] != AT_NULL).collect();
            // The path is the last string on the stack.
            let path_address = libc::getauxval(AT_EXECFN);
            let path = string(path_address as *const c_char);
            let top = (path_address + path.len() as u64 + 1).next_multiple_of(PAGE_SIZE);
            let random = *(libc::getauxval(AT_RANDOM) as *const [u8; 16]);
            let used = (arguments as u64 - PAGE_SIZE) & !(PAGE_SIZE - 1)..top;
            Self { arguments: argument_list, environment, auxiliary, path, random, used }
        }
    }

    pub fn top(&self) -> u64 {
        self.used.end
    }

    /// Has [`Self::rewrite`] use another stack.
    ///
    /// # Safety
    /// `top` must be the end of a mapping that grows down, and that nothing else uses.
    pub unsafe fn move_to(&mut self, top: u64) {
        self.used = top..top;
    }

    pub fn auxiliary_value(&self, key: u64) -> Option<u64> {
        self.auxiliary.iter().find(|pair| pair[0] == key).map(|pair| pair[1])
    }

    /// The value of an environment variable.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        let values = self.environment.iter().filter_map(|entry| entry.as_bytes().strip_prefix(name.as_bytes()));
        values.filter_map(|rest| rest.strip_prefix(b"=")).map(OsStr::from_bytes).next()
    }

    /// Takes away what would make a program run other instructions from one run or host to the next: the random bytes,
    /// the gap on its stack, and the host's vDSO, whose loops depend on the time.
    pub fn make_repeatable(&mut self) {
        self.random = *b"weft: not random";
        self.auxiliary.retain(|pair| pair[0] != libc::AT_SYSINFO_EHDR);
        self.auxiliary.iter_mut().filter(|pair| pair[0] == AT_RANDOM).for_each(|pair| pair[1] = 0);
    }

    /// A number that is random unless address randomization is off.
    pub fn layout_entropy(&self) -> u64 {
        self.top().wrapping_neg() / PAGE_SIZE
    }

    /// Replaces the stack's contents with the guest's. `auxiliary` gets its pointers into the stack from here.
    ///
    /// # Safety
    /// Nothing may use the old contents again, or be running on this stack.
    pub unsafe fn rewrite(&self, path: &OsStr, isa: Isa, auxiliary: Vec<[u64; 2]>) -> Layout {
        let Self { arguments, environment, random, .. } = self;
        // The kernel leaves a random gap under the strings, and the old stack pointer has that randomness.
        let gap = (self.auxiliary_value(AT_RANDOM).unwrap_or_default() % PAGE_SIZE) & !15;
        let (bytes, layout) =
            Start { isa, path, arguments, environment, random: *random, auxiliary }.lay_out(self.top(), gap);

        static NO_VARIABLES: [usize; 1] = [0];
        // SAFETY: the stack grows down to whatever is touched, and the caller has given up its old contents. The C
        // library would look there for its environment.
        unsafe {
            libc::environ = NO_VARIABLES.as_ptr().cast_mut().cast();
            (self.used.start as *mut u8).write_bytes(0, (self.used.end - self.used.start) as usize);
            (layout.pointer as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
        layout
    }
}

impl Layout {
    /// Has the kernel show the guest's command line, environment and auxiliary vector in /proc, to any process.
    /// Returns whether it will: that takes a kernel built for checkpoint and restore.
    pub fn publish(&self, image: Range<u64>) -> bool {
        // SAFETY: the first call only asks, and the second changes what /proc shows and keeps the break.
        unsafe {
            let own_break = system_call(Sysno::brk, [0]).unwrap_or_default();
            let view = KernelView {
                code: [image.start, image.end],
                data: [image.end; 2],
                // Not empty, so that weft's own heap keeps the label by which it is hidden.
                heap: [own_break - 1, own_break],
                stack: self.pointer,
                arguments: [self.arguments.start, self.arguments.end],
                environment: [self.environment.start, self.environment.end],
                auxiliary: self.auxiliary.as_ptr() as u64,
                auxiliary_size: size_of_val(&self.auxiliary[..]) as u32,
                executable: -1,
            };
            let request =
                [libc::PR_SET_MM as u64, libc::PR_SET_MM_MAP as u64, address_of(&view), size_of_val(&view) as u64];
            system_call(Sysno::prctl, request).is_ok()
        }
    }
}
