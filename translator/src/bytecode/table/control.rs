//! The rows for guest registers, exits and traps.

macro_rules! control_rows {
    ([$next:ident $($families:ident)*] $($rows:tt)*) => { $next! { [$($families)*] $($rows)*
        /// Does nothing. Passes leave it in place of the ops that they remove.
        Nop = nop(), PURE;
        /// Starts the guest instruction at `address`. A fault or trap in the ops that follow stops the guest there.
        Instruction = instruction(address: GuestAddress, length: Small), WRITES;
        /// Reads an integer register.
        Get = get(register: IntRegister) -> Int, READS;
        /// Writes all 64 bits of an integer register.
        Set = set(register: IntRegister, value: Int), WRITES;
        /// Reads a vector register.
        GetVector = get_vector(register: VectorRegister) -> Vector, READS;
        /// Writes all 128 bits of a vector register.
        SetVector = set_vector(register: VectorRegister, value: Vector), WRITES;
        /// The host's cycle counter, as `rdtsc` gives it.
        Timestamp = timestamp() -> Int, READS;
        /// The number that the host's kernel gives the current processor, as `rdtscp` reads it.
        ProcessorNumber = processor_number() -> Int, READS;
        /// The host's monotonic clock, in nanoseconds.
        Clock = clock() -> Int, READS;

        /// Leaves for `target` if `compare` of the same operands gives 1.
        ExitIfCompare = exit_if_compare[INTS](condition: Condition, a: Int, b: Int, target: GuestAddress), EXITS;
        /// Raises `trap` at the current instruction if `condition` is not zero.
        TrapIf = trap_if(condition: Int, trap: Trap), FAULTS;
        /// Leaves for `target`.
        Jump = jump(target: GuestAddress), EXITS | ENDS;
        /// Leaves for the address `target`.
        JumpIndirect = jump_indirect(target: Int), EXITS | ENDS;
        /// As `jump`, with the hint that a `ret` will come back to the constant `link`. It saves `link` nowhere.
        Call = call(target: GuestAddress, link: Int), EXITS | ENDS;
        /// As `jump_indirect`, with the same hint as `call`.
        CallIndirect = call_indirect(target: Int, link: Int), EXITS | ENDS;
        /// As `jump_indirect`, with the hint that `target` is the `link` of the latest call that has not returned.
        Return = ret(target: Int), EXITS | ENDS;
        /// As `jump`, but always by way of the dispatcher. It follows a change to a mode that translations depend on.
        Leave = leave(target: GuestAddress), EXITS | ENDS;
        /// Raises `trap` with the program counter at `pc`.
        Trap = trap(trap: Trap, pc: GuestAddress), EXITS | ENDS;
    } };
}
