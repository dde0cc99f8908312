//! The AArch64 instruction set.
#![allow(dead_code, reason = "the lifter reads the rest")]

pub mod features;
pub mod state;
