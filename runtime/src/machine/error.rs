//! Why a request of a program or a machine fails.

use std::io;

use super::Stop;

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The guest stopped before it had done what was asked. [`Machine::finish`](super::Machine::finish) resumes a call.
    #[error("the guest was stopped by {0}")]
    Stopped(Stop),
    /// A file or folder could not be read.
    #[error("cannot open {}: {source}", .path.display())]
    Unreadable {
        /// Its name.
        path: std::path::PathBuf,
        /// What the host said.
        source: io::Error,
    },
    /// The file is not a program that a machine can run.
    #[error("{0}")]
    BadProgram(String),
    /// A guest cannot be given these arguments and environment variables.
    #[error("the guest's arguments and variables cannot be passed: {0}")]
    BadArguments(&'static str),
    /// The program has no such symbol.
    #[error("the program has no symbol `{}`; check the name, and that it is neither stripped nor inlined", .0.escape_debug())]
    UnknownSymbol(String),
    /// The byte at this address is not mapped, or refuses the access.
    #[error("the guest's memory at {0:#x} is not accessible")]
    Inaccessible(u64),
    /// A range of pages is empty, is not aligned to 4 KiB or takes in the last page of the address space.
    #[error("{size:#x} bytes at {address:#x} are not a range of 4 KiB pages that the guest can have")]
    BadRange {
        /// Its start.
        address: u64,
        /// Its size.
        size: u64,
    },
    /// A new mapping would cover the one at this address.
    #[error("the guest's memory at {0:#x} is mapped already; unmap it first")]
    Overlap(u64),
    /// The request would pass [`Config::memory_limit`](super::Config::memory_limit), or no addresses are free for it.
    #[error("the guest needs more memory than its limit allows; raise the limit")]
    MemoryLimit,
    /// The guest has this many stretches of memory with different protections.
    #[error("the guest has {0} mappings, which is the most; join or unmap some")]
    TooManyMappings(usize),
    /// There are this many host functions that have no address in the guest's own code.
    #[error("the machine has {0} pointers to host functions, which is the most")]
    TooManyFunctions(usize),
    /// The snapshot is of a machine with another program.
    #[error("the snapshot was taken from another program; make a machine from it instead")]
    ForeignSnapshot,
    /// [`Machine::finish`](super::Machine::finish) found no call to finish.
    #[error("no call is in progress")]
    NoCall,
    /// The host refused memory.
    #[error(
        "the host refused memory: {0}; raise `ulimit -v` or vm.max_map_count, or if it forbids executable memory use the interpreter"
    )]
    Host(io::Error),
    /// An earlier [`Error::Host`] has left the machine's memory in an unknown state.
    #[error("the host refused this machine memory earlier; make a new one")]
    Broken,
}
