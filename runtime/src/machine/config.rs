//! What is chosen once for a program and all of its machines.

/// What runs the guest's code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// Compiles it to host code.
    #[default]
    Jit,
    /// Interprets it, with no executable memory.
    Interpreter,
}

/// The settings of a [`Program`](super::Program).
///
/// ```
/// let config = weft::Config::new().engine(weft::Engine::Interpreter).memory_limit(64 << 20);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub(super) engine: Engine,
    pub(super) memory_limit: u64,
    pub(super) hot_after: u16,
    pub(super) prefers_low_memory: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            engine: Engine::Jit,
            memory_limit: 8 << 30,
            hot_after: weft_translator::Tiering::default().threshold,
            prefers_low_memory: false,
        }
    }
}

impl Config {
    /// The JIT, and a memory limit of 8 GiB.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the engine.
    pub fn engine(self, engine: Engine) -> Self {
        Self { engine, ..self }
    }

    /// Limits each machine's accessible mappings and translations together. A quarter of it, from 256 KiB to 512 MiB, is
    /// set aside for translations.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: bytes, ..self }
    }

    /// Sets how often a block runs before the JIT compiles it again with its neighbours.
    pub fn hot_after(self, runs: u16) -> Self {
        Self { hot_after: runs, ..self }
    }

    /// Lets a machine take this process's lowest 4 GiB of addresses for its own, if they are free, which makes its loads and
    /// stores faster. So one machine at a time can, and only on the JIT. Other code then finds no memory there.
    pub fn prefer_low_memory(self, is_preferred: bool) -> Self {
        Self { prefers_low_memory: is_preferred, ..self }
    }

    /// The room for translated code. The tables that describe it can take three times as much.
    pub(super) fn cache_size(&self) -> u32 {
        (self.memory_limit / 16).clamp(64 << 10, 128 << 20) as u32
    }

    /// What is left for the guest's mappings.
    pub(super) fn mapping_limit(&self) -> u64 {
        self.memory_limit.saturating_sub(u64::from(self.cache_size()) * 4)
    }
}
