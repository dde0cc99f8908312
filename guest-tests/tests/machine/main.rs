//! Tests of the library's `Machine`. Expected values are worked out from the guests' sources and the manuals.

mod calls;
mod generated;
mod hooks;
mod linux;
mod memory;
mod resources;
mod snapshots;
mod stops;
mod support;
