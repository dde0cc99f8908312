//! The state of a running interpreter: the guest's registers, the temporaries, and flags that are yet to be computed.

use std::mem::{MaybeUninit, offset_of};

use super::Dispatch;
use super::cell::{Cell, Slot};
use super::directory::Directory;
use crate::bytecode::meaning::{FloatUnit, Meaning, Parameters};
use crate::bytecode::{Class, FloatRules, Op, Opcode, Type};
use crate::cpu::FLAGS;
use crate::host::x64::x87;
use crate::{Cpu, Trap};

/// How many values can be alive outside the guest's registers.
pub(super) const TEMPORARIES: usize = 512;

/// Why the interpreter stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Halt {
    /// The guest goes on at `Cpu::pc`.
    Leave,
    /// Likewise, after an indirect exit whose probe failed.
    Miss,
    /// Likewise, because the thread was interrupted.
    Interrupted,
    /// The cache's exit with this id leads nowhere yet.
    Unlinked(u32),
    /// This cell raised a trap at its instruction.
    Raise(*const Cell, Trap),
    /// An access by this cell faulted.
    Fault(*const Cell),
    /// This guard failed.
    Guard(*const Cell),
    /// The observer ended the run.
    Observed,
}

/// What cells need to know of the world outside their block.
#[derive(Clone, Copy)]
pub(super) struct Surroundings {
    pub dispatch: Dispatch,
    pub float_rules: FloatRules,
    /// Without one, every indirect exit halts.
    pub directory: Option<Directory>,
    /// The address of the running processor, if there is one.
    pub vcpu: u64,
}

/// Which flags op the last `set` of the flags would have run. Few flags words outlive their block and are then
/// read, so a cell notes the op and its operands instead.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Recipe(pub u8);

impl Recipe {
    /// The flags are in their register.
    pub const NONE: Self = Self(0);
    const OPCODES: [Opcode; 3] = [Opcode::FlagsSub, Opcode::FlagsAdd, Opcode::FlagsLogic];

    pub const fn subtraction(ty: Type) -> Self {
        Self(1 | (ty as u8) << 2)
    }

    pub fn of(op: &Op) -> Option<Self> {
        // Logic sets the same flags as subtracting its second operand, which is zero.
        let plain_logic = op.opcode == Opcode::FlagsLogic && op.modifier == 0;
        let family = if plain_logic { 0 } else { Self::OPCODES.iter().position(|&opcode| opcode == op.opcode)? };
        Some(Self((family as u8 + 1) | (op.ty as u8) << 2 | op.modifier << 4))
    }

    fn cook(self, a: u64, b: u64) -> Option<u64> {
        let parameters =
            Parameters { ty: Type::ALL[usize::from(self.0 >> 2 & 3)], modifier: self.0 >> 4, immediate: 0 };
        match Meaning::look_up(*Self::OPCODES.get(usize::from(self.0 & 3).checked_sub(1)?)?)? {
            Meaning::Int(flags) => Some(flags(parameters, a, b, 0)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct PendingFlags {
    pub a: u64,
    pub b: u64,
    pub recipe: Recipe,
}

#[repr(C)]
pub(super) struct Frame {
    pub cpu: Cpu,
    zero: u128,
    pub flags: PendingFlags,
    /// Where a comparison that does not set the guest's flags notes them, to save a branch.
    unwanted_flags: PendingFlags,
    /// The last cell that accessed guest memory.
    pub accessing: *const Cell,
    pub halt: Option<Halt>,
    pub surroundings: Surroundings,
    /// How many more times volatile code may check its bytes before it is reported as hot.
    pub check_budget: u32,
    /// Here rather than on the stack, which would keep a handler from ending in a jump.
    pub float_unit: FloatUnit,
    x87_is_loaded: bool,
    temporaries: MaybeUninit<[u128; TEMPORARIES]>,
}

const _: () = assert!(size_of::<Frame>() <= Slot::MAX as usize);

impl Frame {
    /// Zero, in either class.
    pub const ZERO: Slot = offset_of!(Self, zero) as Slot;
    pub const PC: Slot = offset_of!(Self, cpu.pc) as Slot;
    pub const VCPU: Slot = offset_of!(Self, surroundings.vcpu) as Slot;
    pub const FLAGS: Slot = offset_of!(Self, flags) as Slot;
    pub const UNWANTED_FLAGS: Slot = offset_of!(Self, unwanted_flags) as Slot;

    pub const fn register(class: Class, number: usize) -> Slot {
        (match class {
            Class::Int => offset_of!(Self, cpu.ints) + 8 * number,
            Class::Vector => offset_of!(Self, cpu.vectors) + 16 * number,
        }) as Slot
    }

    pub const fn temporary(number: usize) -> Slot {
        (offset_of!(Self, temporaries) + 16 * number) as Slot
    }

    #[inline(always)]
    pub fn new(cpu: &Cpu, surroundings: Surroundings, check_budget: u32) -> Self {
        let flags = PendingFlags { a: 0, b: 0, recipe: Recipe::NONE };
        Self {
            cpu: cpu.clone(),
            zero: 0,
            flags,
            unwanted_flags: flags,
            accessing: std::ptr::null(),
            halt: None,
            surroundings,
            check_budget,
            float_unit: FloatUnit::new(surroundings.float_rules),
            x87_is_loaded: false,
            temporaries: MaybeUninit::uninit(),
        }
    }

    /// Gives the registers back.
    pub fn finish(&mut self, cpu: &mut Cpu) {
        self.settle_flags();
        if std::mem::take(&mut self.x87_is_loaded) {
            x87::unload(&mut self.cpu.x87);
        }
        cpu.clone_from(&self.cpu);
    }

    /// Computes the flags, if that is still to do.
    #[inline(never)]
    pub fn settle_flags(&mut self) -> u64 {
        if let Some(word) = self.flags.recipe.cook(self.flags.a, self.flags.b) {
            self.cpu.ints[FLAGS] = word;
            self.flags.recipe = Recipe::NONE;
        }
        self.cpu.ints[FLAGS]
    }

    /// Most runs have no x87 op, so the unit is loaded for the first.
    pub fn load_x87(&mut self) {
        if !std::mem::replace(&mut self.x87_is_loaded, true) {
            x87::load(&self.cpu.x87);
        }
    }
}
