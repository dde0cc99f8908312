//! The bytecode: a typed register machine that every guest is lifted to and every engine runs.
//!
//! Guest state lives in a [`Cpu`](crate::Cpu) and is reached by `get` and `set` ops. Everything else is a [`Value`],
//! defined once and local to its [`Block`]. Each op is one row of the table behind [`Opcode`], and the [`Builder`]
//! has a method for each row.
//!
//! ```
//! use weft_translator::GuestAddress;
//! use weft_translator::bytecode::{Block, Builder, Condition, FloatRules, Type::I64};
//!
//! let mut block = Block::default();
//! let b = Builder::new(&mut block, GuestAddress(0x1000), FloatRules::Sse);
//! b.instruction(GuestAddress(0x1000), 4);
//! let count = b.sub(I64, b.get(1), 1);
//! b.set(1, count);
//! b.exit_if(b.compare(I64, Condition::NotEqual, count, 0), GuestAddress(0x1000));
//! b.jump(GuestAddress(0x1004));
//! assert_eq!(block.verify(), Ok(()));
//! ```

mod block;
mod builder;
pub mod environment;
pub mod meaning;
mod parameter;
mod print;
#[cfg(test)]
pub(crate) mod random;
mod table;
mod types;
mod verify;

pub(crate) use block::Placement;
pub use block::{Block, FloatRules, Int, Op, REGISTERS, Value, Vector};
pub use builder::Builder;
pub use parameter::{
    Address, Argument, AtomicOperation, Carry, Condition, Conversion, Kind, Negate, Polynomial, Rounding,
    SHA1_CONSTANTS, option, x87_operand,
};
pub use table::{Effects, Opcode, Row};
pub use types::{Class, Type, TypeSet};
pub use verify::VerifyError;
