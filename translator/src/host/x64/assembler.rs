//! An assembler for code whose final address is known, reused from block to block.

use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynasmApi, VecAssembler};

use crate::HostAddress;

/// Instruction fetch reads aligned runs of this many bytes, so a patch that stays inside one is seen whole.
pub(crate) const FETCH_BYTES: u64 = 32;

/// Assembles x86-64 code into an [`Assembler`].
macro_rules! emit {
    ($assembler:expr; $($code:tt)*) => {{
        #[allow(unused_imports)]
        use dynasmrt::{DynasmApi, DynasmLabelApi};
        let ops = &mut $assembler.ops;
        // The macro converts and compares its operands whatever their types are.
        #[allow(clippy::useless_conversion, clippy::unnecessary_cast)]
        {
            dynasmrt::dynasm!(ops; .arch x64; $($code)*);
        }
    }};
}
pub(crate) use emit;

/// A branch with a 32-bit displacement.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Branch {
    Jump,
    Call,
    /// A conditional jump, with the condition as the processor encodes it.
    If(u8),
}

pub(crate) struct Assembler {
    pub ops: VecAssembler<X64Relocation>,
    origin: HostAddress,
    finished: Vec<u8>,
}

impl Default for Assembler {
    fn default() -> Self {
        Self { ops: VecAssembler::new(0), origin: HostAddress(0), finished: Vec::new() }
    }
}

impl Assembler {
    /// Starts code that will run at `origin`.
    pub fn begin(&mut self, origin: HostAddress) {
        debug_assert_eq!(self.offset(), 0);
        self.origin = origin;
    }

    /// Resolves labels and returns the code. The assembler is then empty.
    pub fn finish(&mut self) -> &[u8] {
        self.finished.clear();
        self.finished.extend(self.ops.drain().expect("engines define every label that they use"));
        &self.finished
    }

    #[inline]
    pub fn offset(&self) -> u32 {
        self.ops.offset().0 as u32
    }

    pub fn here(&self) -> HostAddress {
        self.origin + self.offset().into()
    }

    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.ops.extend(bytes);
    }

    /// The displacement to `target` from the end of an instruction of `length` bytes that starts here, if it fits.
    pub fn displacement(&self, length: usize, target: u64) -> Option<i32> {
        i32::try_from(target.wrapping_sub(self.here().0 + length as u64) as i64).ok()
    }

    /// How many bytes must go before an instruction so that its four bytes at `field` can be patched atomically.
    pub fn patch_padding(&self, field: usize) -> usize {
        let room = FETCH_BYTES - (self.here().0 + field as u64) % FETCH_BYTES;
        if room < 4 { room as usize } else { 0 }
    }

    pub fn opcode(branch: Branch) -> ([u8; 2], usize) {
        match branch {
            Branch::Jump => ([0xe9, 0], 1),
            Branch::Call => ([0xe8, 0], 1),
            Branch::If(condition) => ([0x0f, 0x80 | condition], 2),
        }
    }

    /// Emits a branch to be aimed later, while threads may be running it, and returns its displacement's offset.
    pub fn patchable(&mut self, branch: Branch) -> u32 {
        let (opcode, length) = Self::opcode(branch);
        // A prefix that means nothing, rather than a `nop`, keeps the branch fused with its comparison.
        self.bytes(&[0x2e; 3][..self.patch_padding(length)]);
        self.bytes(&opcode[..length]);
        self.ops.push_i32(0);
        self.offset() - 4
    }

    /// Over the first four bytes of a jump, this makes a `nop` whatever the fifth is.
    pub const ERASED: u32 = 0x0044_1f0f;

    /// As [`Self::patchable`], for a jump whose opcode one store can replace too.
    pub fn erasable(&mut self) -> u32 {
        let room = (FETCH_BYTES - self.here().0 % FETCH_BYTES) as usize;
        if room < 5 {
            self.nops(room);
        }
        self.patchable(Branch::Jump)
    }

    /// The first four of eight bytes that do nothing, and what makes them a jump with the other four as its displacement.
    pub const BOUND: u32 = 0x0084_1f0f;
    pub const UNBOUND: u32 = 0xe92e_2e2e;

    /// Emits a branch to code in the cache.
    pub fn branch(&mut self, branch: Branch, target: HostAddress) {
        let (opcode, length) = Self::opcode(branch);
        self.bytes(&opcode[..length]);
        let displacement = self.displacement(4, target.0).expect("the cache is smaller than 2 GiB");
        self.ops.push_i32(displacement);
    }

    /// Aims the branch whose displacement is at `site` at another offset of this code.
    pub fn resolve(&mut self, site: u32, target: u32) {
        let mut code = self.ops.alter();
        code.goto(dynasmrt::AssemblyOffset(site as usize));
        code.push_u32(target.wrapping_sub(site + 4));
    }

    /// Emits `length` bytes that do nothing, in as few instructions as possible.
    pub fn nops(&mut self, mut length: usize) {
        const NOPS: [&[u8]; 8] = [
            &[0x90],
            &[0x66, 0x90],
            &[0x0f, 0x1f, 0x00],
            &[0x0f, 0x1f, 0x40, 0],
            &[0x0f, 0x1f, 0x44, 0, 0],
            &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
            &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
            &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        ];
        while length > 0 {
            let now = length.min(11);
            self.bytes(&[0x66; 3][..now.saturating_sub(NOPS.len())]);
            self.bytes(NOPS[now.min(NOPS.len()) - 1]);
            length -= now;
        }
    }

    /// Pads with `nop`s to a multiple of `alignment`.
    pub fn align(&mut self, alignment: u64) {
        self.nops((self.here().0.wrapping_neg() % alignment) as usize);
    }
}
