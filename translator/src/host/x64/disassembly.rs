//! x86-64 code as text.

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

/// The instructions in `bytes`, which are at `address`, in Intel's syntax.
pub fn disassemble(bytes: &[u8], address: u64) -> impl Iterator<Item = String> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_space_after_operand_separator(true);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter().map(move |instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        text
    })
}

/// The length of the first instruction in `bytes`.
pub fn instruction_length(bytes: &[u8]) -> usize {
    Decoder::new(64, bytes, DecoderOptions::NONE).decode().len()
}
