//! Puts a function of one short block in place of a call to it. Position-independent i386 code calls such a thunk in
//! nearly every function, to learn its own address; the addresses of its data then become constants too.

use crate::bytecode::{Block, Builder, Int, Opcode, Value};
use crate::opt::Optimizer;

/// Buffers, which are reused.
#[derive(Default)]
pub(super) struct Inliner {
    joined: Block,
    renamed: Vec<Value>,
}

impl Inliner {
    /// Makes `caller`, which ends in a call to `callee`, do that block's work itself and then jump to where it would
    /// return. Nothing changes unless the optimizer can tell that this is just after the call.
    pub fn take_in_callee(&mut self, caller: &mut Block, callee: &Block, optimizer: &mut Optimizer) {
        let link = caller.ops.last().and_then(|call| caller.present_address(call.operands[0]));
        let Some(link) = link else { return };
        self.join(caller, callee, |builder, target| builder.jump_indirect(target));
        optimizer.simplify(&mut self.joined);
        if self.joined.ops.last().is_some_and(|last| last.opcode == Opcode::Jump && last.target() == Some(link)) {
            // The region's passes need the ops as they were lifted.
            self.join(caller, callee, |builder, _| builder.jump(link));
            (self.joined.end, self.joined.calls_out) = (caller.end, caller.calls_out);
            std::mem::swap(caller, &mut self.joined);
        }
    }

    /// `leave` is given the target of the return, and ends the block.
    fn join(&mut self, caller: &Block, callee: &Block, leave: impl Fn(&Builder<'_>, Int)) {
        let builder = Builder::new(&mut self.joined, caller.start, caller.float_rules);
        builder.append(caller, &mut self.renamed, |_, op| (op.opcode == Opcode::Call).then_some(Value::ZERO));
        builder.append(callee, &mut self.renamed, |builder, op| {
            (op.opcode == Opcode::Return).then(|| leave(builder, Int(op.operands[0]))).map(|()| Value::ZERO)
        });
    }
}
