//! Hosts a guest as this process: guest addresses are host addresses, and its system calls are the host's.

pub mod abi;
mod descriptors;
mod disk_cache;
mod launch;
mod load;
mod lodgers;
mod low;
mod memory;
pub mod module;
mod placement;
mod process;
mod processor;
mod procfs;
pub mod program;
mod reports;
pub mod root;
pub mod signal;
mod start;
pub mod syscall;
mod thread;
mod user;
mod watch;

pub use descriptors::{Hidden, Role};
pub use disk_cache::DiskCache;
pub use launch::{Launch, LaunchError, launch};
pub use placement::Areas;
pub use process::Settings;
pub use processor::x86_mode;
pub use procfs::{Mapping, mappings, path_of};
pub use start::InitialStack;
pub use thread::Thread;
pub use user::{read_path, read_some};
