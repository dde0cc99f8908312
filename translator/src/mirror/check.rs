//! The comparison that volatile code makes with its source bytes before it runs.

use iced_x86::OpAccess;

use super::block::Emitter;
use super::marks::Shape;
use super::scan::{Class, Decoded};
use crate::GuestAddress;
use crate::cache::Action;
use crate::engine::vcpu::offsets;
use crate::guest::x86::state::{RAX, RCX};
use crate::host::x64::{Branch, emit};

impl Emitter<'_> {
    /// Whether the instructions after this one need a check of their own: it may change them, or skip them.
    fn ends_run(&mut self, decoded: &Decoded<'_>) -> bool {
        let writes = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
        !matches!(decoded.class, Class::Plain | Class::Nop)
            || self.rewriter.info(&decoded.instruction).used_memory().iter().any(|used| writes(used.access()))
    }

    /// Checks the first run of `instructions`, and returns its end.
    pub fn check_bytes(&mut self, instructions: &[Decoded<'_>]) -> GuestAddress {
        let last = instructions.iter().position(|decoded| self.ends_run(decoded)).unwrap_or(instructions.len() - 1);
        let end = instructions[last].next_pc();
        let expected = &self.source.bytes[(self.pc - self.source.pc) as usize..(end - self.source.pc) as usize];

        self.mark(Shape::Inside);
        self.save(RAX);
        self.save(RCX);
        let saved = self.saved;
        let mut mismatches = smallvec::SmallVec::<[u32; 16]>::new();
        // Loads are aligned, as the guest may have turned the alignment check on. Shifts drop the bytes on either side.
        for word in (self.pc.0 & !7..end.0).step_by(8) {
            self.mark(Shape::Inside);
            let (from, to) = (word.max(self.pc.0), end.0.min(word + 8));
            let (before, after) = ((from - word) as i32 * 8, (word + 8 - to) as i32 * 8);
            self.draft.code.bytes(&[0x48, 0xa1]); // mov rax, [word]
            self.draft.code.bytes(&word.to_le_bytes());
            if after != 0 {
                emit!(self.draft.code; mov ecx, after; shlx rax, rax, rcx);
            }
            if before + after != 0 {
                emit!(self.draft.code; mov ecx, before + after; shrx rax, rax, rcx);
            }
            let mut value = [0; 8];
            let bytes = &expected[(from - self.pc.0) as usize..(to - self.pc.0) as usize];
            value[..bytes.len()].copy_from_slice(bytes);
            let negated = self.routines.guard_bias().wrapping_sub(u64::from_le_bytes(value));
            emit!(self.draft.code; mov rcx, QWORD negated as i64; lea rcx, [rcx + rax]);
            mismatches.push(self.guard());
        }
        emit!(self.draft.code
            ; gs mov ecx, [offsets::CHECK_BUDGET]
            ; lea ecx, [rcx - 1]
            ; gs mov [offsets::CHECK_BUDGET], ecx
            ; .bytes [0xe3, 2] // jrcxz over the next
            ; jmp BYTE >unchanged
        );
        for action in [Action::Hot, Action::Stale] {
            if action == Action::Stale {
                let here = self.draft.code.offset();
                mismatches.iter().for_each(|&site| self.draft.code.resolve(site, here));
            }
            self.restore();
            self.exit(Branch::Jump, self.pc, action);
            self.saved = saved;
        }
        emit!(self.draft.code; unchanged:);
        self.restore();
        end
    }
}
