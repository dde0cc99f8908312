//! All that is specific to the machine that runs the translated code.

pub mod x64;
