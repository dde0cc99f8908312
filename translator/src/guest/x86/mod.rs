//! The x86-64 and i386 instruction sets.

mod catalogue;
mod lift;
pub mod model;
pub mod state;

use iced_x86::{Decoder, DecoderError, DecoderOptions, Formatter, Instruction, IntelFormatter};

use self::model::Model;
use super::{Guest, Lifting, Refusal, Truncated};
use crate::bytecode::{Class, FloatRules};
use crate::{Cpu, GuestAddress, Trap};

/// The most bytes that an instruction may have.
const LONGEST_INSTRUCTION: usize = 15;

/// The x86 guest, in one of its two modes. It is the processor [`Model::LIFTED`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum X86 {
    /// 64-bit mode.
    Long,
    /// 32-bit protected mode with flat segments. The upper halves of the general registers must start as zero.
    Protected,
}

impl X86 {
    /// The instructions in `bytes`, which are at `address`, in Intel's syntax.
    pub fn listing(self, bytes: &[u8], address: u64) -> impl Iterator<Item = String> {
        let mut formatter = IntelFormatter::new();
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_space_after_operand_separator(true);
        options.set_branch_leading_zeros(false);
        options.set_show_branch_size(false);
        Decoder::with_ip(self.bits(), bytes, address, DecoderOptions::NONE).into_iter().map(move |instruction| {
            let mut text = String::new();
            formatter.format(&instruction, &mut text);
            text
        })
    }

    /// The length of the instruction at the start of `bytes`, or of as much of it as is there.
    pub fn instruction_length(self, bytes: &[u8]) -> usize {
        Decoder::new(self.bits(), bytes, DecoderOptions::NONE).decode().len()
    }

    /// The width of an address.
    pub const fn bits(self) -> u32 {
        match self {
            Self::Long => 64,
            Self::Protected => 32,
        }
    }

    fn decoder<'a>(self, bytes: &'a [u8], address: GuestAddress, model: Option<&Model>) -> Decoder<'a> {
        Decoder::with_ip(self.bits(), bytes, address.0, model.map_or(DecoderOptions::NONE, Model::decoder_options))
    }

    fn lift_as(self, model: Option<&Model>, lifting: Lifting<'_>) -> Result<(), Truncated> {
        // Making a decoder takes twice as long as decoding an instruction.
        let (mut decoder, mut instruction) =
            (self.decoder(lifting.bytes, lifting.start, model), Instruction::default());
        lifting.each_instruction(|builder, bytes, _| {
            let length = decode(&mut decoder, &mut instruction)?;
            let lifted = match model.and_then(|model| model.lacks(&instruction)) {
                Some(_) => Err(Trap::Unsupported),
                None => lift::lift(self, model.unwrap_or(&Model::LIFTED), builder, &instruction, &bytes[..length]),
            };
            lifted.map(|()| length).map_err(|trap| Refusal::Trap { trap, length })
        })
    }
}

fn decode(decoder: &mut Decoder<'_>, instruction: &mut Instruction) -> Result<usize, Refusal> {
    decoder.decode_out(instruction);
    let length = instruction.len();
    match decoder.last_error() {
        DecoderError::None => Ok(length),
        DecoderError::NoMoreBytes => Err(Refusal::Truncated),
        _ if length == LONGEST_INSTRUCTION => Err(Refusal::Trap { trap: Trap::Protection, length }),
        _ => Err(Refusal::Trap { trap: Trap::Undefined, length }),
    }
}

impl Guest for X86 {
    fn lift(&self, lifting: Lifting<'_>) -> Result<(), Truncated> {
        self.lift_as(None, lifting)
    }

    fn float_rules(&self) -> FloatRules {
        FloatRules::Sse
    }

    fn repeats_instructions(&self) -> bool {
        true
    }

    fn single_step_test(&self) -> fn(&Cpu) -> bool {
        |cpu| cpu.ints[state::CONTROL_FLAGS] & state::TRAP_FLAG != 0
    }

    fn register_name(&self, class: Class, register: usize) -> Option<&'static str> {
        state::register_name(class, register)
    }

    fn registers_by_use(&self, class: Class) -> &'static [usize] {
        use state::*;
        match (self, class) {
            (Self::Long, Class::Int) => &[RAX, RSP, RDX, RDI, RSI, RBX, RCX, RBP, R12, R8, R14, R13, R15, R9, R10, R11],
            (Self::Protected, Class::Int) => &[RAX, RSP, RDX, RCX, RBX, RSI, RDI, RBP],
            (Self::Long, Class::Vector) => &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
            (Self::Protected, Class::Vector) => &[0, 1, 2, 3, 4, 5, 6, 7],
        }
    }

    fn disassemble(&self, bytes: &[u8], address: GuestAddress) -> String {
        self.listing(bytes, address.0).next().unwrap_or_default()
    }
}

/// The x86 guest as a chosen processor. An instruction beyond it raises [`Trap::Unsupported`].
#[derive(Clone, Copy, Debug)]
pub struct Processor {
    /// The mode.
    pub mode: X86,
    /// The model, which must be [within](Model::within) what the engine offers.
    pub model: Model,
}

impl Processor {
    /// The name of a feature that the instruction at the start of `bytes` needs and the model lacks.
    pub fn lacks(&self, bytes: &[u8]) -> Option<String> {
        self.model.lacks(&self.mode.decoder(bytes, GuestAddress(0), Some(&self.model)).decode())
    }
}

impl Guest for Processor {
    fn lift(&self, lifting: Lifting<'_>) -> Result<(), Truncated> {
        self.mode.lift_as(Some(&self.model), lifting)
    }

    fn x86_processor(&self) -> Option<&Processor> {
        Some(self)
    }

    fn float_rules(&self) -> FloatRules {
        self.mode.float_rules()
    }

    fn repeats_instructions(&self) -> bool {
        true
    }

    fn single_step_test(&self) -> fn(&Cpu) -> bool {
        self.mode.single_step_test()
    }

    fn register_name(&self, class: Class, register: usize) -> Option<&'static str> {
        self.mode.register_name(class, register)
    }

    fn registers_by_use(&self, class: Class) -> &'static [usize] {
        self.mode.registers_by_use(class)
    }

    fn disassemble(&self, bytes: &[u8], address: GuestAddress) -> String {
        self.mode.disassemble(bytes, address)
    }
}
