//! The rows that only instrumentation and the sandbox use. No lifter makes them.

macro_rules! instrument_rows {
    ([$next:ident $($families:ident)*] $($rows:tt)*) => { $next! { [$($families)*] $($rows)*
        /// Stops the guest before the current instruction if `compare` of the same operands gives 1. Unless `paid` is
        /// zero, fuel has just been taken for that many instructions, from this one on.
        Guard = guard[LONG](condition: Condition, a: Int, b: Int, paid: Immediate), FAULTS;
        /// Calls the observer, which may end the run. For an access it gives the host's address of the bytes.
        CallOut = call_out(reason: Immediate, address: Int, bytes: Int, value: Vector) -> Int, STORES | EXITS;
        /// Has the observer run a function, and returns to the address that it leaves in the program counter.
        HostFunction = host_function(), EXITS | ENDS;
        /// Adds one to a byte of the sandbox's edge map.
        CountEdge = count_edge(index: Int), WRITES;
        /// Adds `amount` to the tally that is `offset` bytes after the running processor.
        Tally = tally(offset: Immediate, amount: Int), WRITES;
    } };
}
