//! The rows for the x87 coprocessor, which is the host's own unit.
//!
//! The guest's x87 state stays in that unit while an engine runs, and is in `Cpu::x87` otherwise. An op that faults
//! here raises the x87 trap for an unmasked exception that an earlier instruction left pending.

macro_rules! x87_rows {
    ([$next:ident $($families:ident)*] $($rows:tt)*) => { $next! { [$($families)*] $($rows)*
        /// Runs the x87 instruction on registers whose opcode byte (0xd8 to 0xdf) and ModRM byte are the high and low
        /// bytes of `encoding`. Not for `fnstsw ax` or the forms of `x87_flags`.
        X87 = x87(encoding: Immediate), WRITES | FAULTS;
        /// As `x87`, for a form that loads or stores `bytes` bytes at `address`. Only the ModRM's `reg` field counts.
        /// Not for environment and state images.
        X87Access = x87_access(address: Int, bytes: Small, encoding: Immediate), WRITES | STORES | FAULTS;
        /// The status word.
        X87Status = x87_status() -> Int, READS;
        /// As `x87`, for `fcmov`, `fcomi` and `fucomi` and their popping forms: takes a flags word and gives the new one.
        X87Flags = x87_flags(flags: Int, encoding: Immediate) -> Int, WRITES | FAULTS;
        /// Only checks for a pending exception, as `fwait`.
        X87Wait = x87_wait(), WRITES | FAULTS;
        /// The tag word with two bits for each register, as `fnstenv` stores it.
        X87Tags = x87_tags() -> Int, READS;
        /// Copies the unit's state to the image in `Cpu::x87`, with zeros for the last opcode and the two pointers.
        X87Save = x87_save(), WRITES;
        /// Loads the unit's state from the image.
        X87Restore = x87_restore(), WRITES;
        /// Reads 16 bytes of the image. `part` is below 10. It follows an `x87_save` in the same instruction.
        X87GetImage = x87_get_image(part: Small) -> Vector, READS;
        /// Writes 16 bytes of the image, between an `x87_save` and an `x87_restore` in the same instruction.
        X87SetImage = x87_set_image(value: Vector, part: Small), WRITES;
        /// Reads an MMX register into the low half of a vector and clears the rest. Like any MMX instruction, it makes
        /// every x87 register valid and the top of the stack zero.
        MmxGet = mmx_get(register: Small) -> Vector, WRITES | FAULTS;
        /// Writes the low half of `value` to an MMX register, with the same effect on the stack.
        MmxSet = mmx_set(register: Small, value: Vector), WRITES | FAULTS;
        /// Marks every x87 register empty, as `emms`.
        MmxEmpty = mmx_empty(), WRITES | FAULTS;
    } };
}
