//! The half of a differential tester that knows no ISA: it runs a case on each engine, and compares the state that
//! results with an oracle's.

mod compare;
mod engines;
mod memory;
pub mod signals;
pub mod values;

pub use compare::{End, State};
pub use engines::Engine;
pub use memory::{CODE, CODE_SIZE, DATA, DATA_SIZE, Memory, READ_ONLY};

/// The number in the environment variable `WEFT_DIFFERENTIAL_<name>`, or `default`.
pub fn setting(name: &str, default: u64) -> u64 {
    let name = format!("WEFT_DIFFERENTIAL_{name}");
    std::env::var(&name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}
