//! Builds a module from Rust. The module prints `987654321`.
//!
//! ```text
//! cargo run -p weft-guest-tests --example countdown > countdown.wbc && weft countdown.wbc
//! ```

use std::io::Write;

use weft::module::bytecode::Type::{I8, I64};
use weft::module::bytecode::{Address, Builder, Condition, FloatRules};
use weft::module::{GuestAddress, Module, ModuleBuilder, ModuleError, Protection, Segment, Trap};

const CODE: GuestAddress = GuestAddress(0x40_0000);
const TEXT: GuestAddress = GuestAddress(0x50_0000);
/// Any register will do, but for those that the system calls use.
const COUNTER: usize = 19;
const WRITE: u64 = 64;
const EXIT_GROUP: u64 = 94;

/// The `linux-aarch64` ABI has the number in register 8, and the arguments from register 0 on.
fn system_call(b: &Builder<'_>, number: u64, arguments: &[u64], next: GuestAddress) {
    b.set(8, number);
    arguments.iter().enumerate().for_each(|(register, &argument)| b.set(register, argument));
    b.trap(Trap::SystemCall, next);
}

/// The whole module.
pub fn countdown() -> Result<Module, ModuleError> {
    let [start, again, print, exit, end] = [0, 4, 8, 12, 16].map(|offset| CODE + offset);
    let mut module = ModuleBuilder::new("linux-aarch64", FloatRules::Arm);
    module.segment(Segment { address: CODE, size: end - start, protection: Protection::CODE }).entry(start);
    module.segment(Segment { address: TEXT, size: 10, protection: Protection::DATA }).data(TEXT + 9, b"\n");
    module.instruction(start, 4, |b| b.set(COUNTER, 9))?;
    module.instruction(again, 4, |b| {
        let count = b.get(COUNTER);
        b.store(I8, Address::at(b.sub(I64, TEXT + 9, count)), b.add(I64, count, b'0'));
        b.set(COUNTER, b.sub(I64, count, 1));
        b.exit_if_compare(I64, Condition::Above, count, 1, again);
    })?;
    module.instruction(print, 4, |b| system_call(b, WRITE, &[1, TEXT.0, 10], exit))?;
    module.instruction(exit, 4, |b| system_call(b, EXIT_GROUP, &[0], end))?;
    module.finish()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    Ok(std::io::stdout().write_all(countdown()?.bytes())?)
}
