//! The rows for guest memory. Accesses are little-endian and need no alignment unless a row says so.

macro_rules! memory_rows {
    ([$next:ident $($families:ident)*] $($rows:tt)*) => { $next! { [$($families)*] $($rows)*
        /// The sum that `address` stands for, with no access.
        AddressOf = address_of(address: Address) -> Int, PURE;
        /// Loads an integer and zero-extends it.
        Load = load[INTS](address: Address) -> Int, READS | FAULTS;
        /// Stores the low bytes of `value`.
        Store = store[INTS](address: Address, value: Int), STORES | FAULTS;
        /// Loads the low bytes of a vector and clears the rest.
        LoadVector = load_vector[SIZES](address: Address) -> Vector, READS | FAULTS;
        /// Stores the low bytes of `value`.
        StoreVector = store_vector[SIZES](address: Address, value: Vector), STORES | FAULTS;
        /// Loads the lanes whose top bit in `mask` is set. The others are zero and cannot fault.
        LoadMasked = load_masked[LANES](address: Int, mask: Vector) -> Vector, READS | FAULTS;
        /// Stores the lanes whose top bit in `mask` is set. The others cannot fault.
        StoreMasked = store_masked[LANES](address: Int, mask: Vector, value: Vector), STORES | FAULTS;
        /// Faults unless `bytes` bytes at `address`, from 1 to 4096, can be written. It changes nothing. It goes before
        /// an effect that could not be undone if a later store of those same bytes faulted.
        ProbeStore = probe_store(address: Int, bytes: Immediate), STORES | FAULTS;
        /// Copies some of `count` elements one after another, as `rep movs` does, and gives how many. A negative `count`
        /// goes down from the addresses and gives a negative result. It copies at least one element unless `count` is
        /// zero, and faults only on the first, so a lifter adds the result to its registers and repeats.
        Copy = copy[INTS](to: Int, from: Int, count: Int) -> Int, STORES | FAULTS;
        /// As `copy`, but stores `value` in each element.
        Fill = fill[INTS](to: Int, value: Int, count: Int) -> Int, STORES | FAULTS;
        /// Atomically combines memory with `value`, and gives the old contents. Every atomic op is a full fence.
        AtomicUpdate = atomic_update[INTS](operation: AtomicOperation, address: Int, value: Int) -> Int, STORES | FAULTS;
        /// Atomically stores `new` if memory holds `expected`, and gives the old contents.
        CompareSwap = compare_swap[INTS](address: Int, expected: Int, new: Int) -> Int, STORES | FAULTS;
        /// As `compare_swap`, for 16 bytes. Raises the protection trap unless `address` is a multiple of 16.
        CompareSwapVector = compare_swap_vector(address: Int, expected: Vector, new: Vector) -> Vector, STORES | FAULTS;
        /// Asks for the line at `address` to be brought into the cache. It never faults.
        Prefetch = prefetch(address: Address), WRITES;
        /// Orders all earlier accesses before all later ones.
        Fence = fence(), STORES;
        /// As `fence`, except that an earlier store may still pass a later load. It is free on an x86 host.
        LightFence = light_fence(), STORES;
    } };
}
