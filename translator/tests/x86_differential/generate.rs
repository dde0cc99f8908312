//! Makes cases: a starting state, and one instruction or a block of them.

use fastrand::Rng;
use iced_x86::{Code, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use weft_translator::guest::x86::X86;
use weft_translator::guest::x86::state::{self, DIRECTION_FLAG, RSP, UPPER_HALVES};
use weft_translator::{Cpu, GuestAddress};

use crate::forms;
use crate::support::{CODE, CODE_SIZE, DATA, DATA_SIZE, End, READ_ONLY, State};
use crate::unspecified::{self, Flags};
use crate::values::{self, Flavor, one_in, pick};

/// Where a case starts. There are breakpoints all around it.
pub const START: u64 = CODE + 0x400;
const BREAKPOINT: u8 = 0xcc;

/// An instruction of a case.
pub struct Step {
    pub instruction: Instruction,
    /// The flags that are undefined before it runs.
    pub undefined: Flags,
}

/// Code to run, and the state to run it from.
pub struct Case {
    pub mode: X86,
    pub code: Vec<u8>,
    pub steps: Vec<Step>,
    /// The flags that are undefined at the end.
    pub undefined: Flags,
    pub before: State,
}

/// A case in the making.
pub struct Generator {
    pub rng: Rng,
    pub mode: X86,
    pub before: State,
    /// Two registers that point into the data, as `rsp` does.
    pub pointers: [usize; 2],
    /// A register that holds a small number.
    pub index: usize,
    /// The register number around which operands gather.
    pub favorite: u32,
    /// How many registers from that one on are favored.
    pub spread: u32,
    code: Vec<u8>,
    steps: Vec<Step>,
    undefined: Flags,
}

impl Generator {
    /// A random state whose vectors and memory are mostly of `flavor`.
    fn new(mode: X86, mut rng: Rng, flavor: Flavor, x87_flavor: Flavor) -> Self {
        let count = if mode == X86::Long { 16 } else { 8 };
        let mut cpu = Cpu { pc: GuestAddress(START), float_environment: values::mxcsr(&mut rng), ..Cpu::default() };
        cpu.x87 = values::x87(&mut rng, x87_flavor);
        let control = if one_in(&mut rng, 4) { DIRECTION_FLAG } else { 0 };
        state::set_rflags(&mut cpu, rng.u64(..) & 0x20_08d5 | control);
        cpu.ints[state::SELECTORS..][..4].fill(state::DATA_SELECTOR);
        [cpu.ints[state::FS_BASE], cpu.ints[state::GS_BASE]] = [(); 2].map(|()| rng.u64(..0x1000) * 16);

        // Everything is drawn from a short list, so that operands are often equal or nearly so.
        let palette = [(); 12].map(|()| flavor.vector(&mut rng));
        let vector = |rng: &mut Rng| match rng.u8(..8) {
            0 => pick(rng, &palette) ^ 1 << rng.u32(..128),
            1 => pick(rng, &palette) & u128::MAX << 64 | pick(rng, &palette) >> 64,
            _ => pick(rng, &palette),
        };
        for register in 0..count {
            let copied = register > 0 && one_in(&mut rng, 6);
            cpu.ints[register] = if copied { cpu.ints[register - 1] } else { values::general(&mut rng, mode.bits()) };
            [cpu.vectors[register], cpu.vectors[register + UPPER_HALVES]] = [(); 2].map(|()| vector(&mut rng));
        }
        let pattern: Vec<u8> = (0..37).flat_map(|_| vector(&mut rng).to_le_bytes()).collect();
        let mut data = pattern.repeat(DATA_SIZE.div_ceil(pattern.len()));
        data.truncate(DATA_SIZE);

        let mut roles: Vec<usize> = (0..count).filter(|&register| register != RSP).collect();
        rng.shuffle(&mut roles);
        let mut this = Self {
            favorite: rng.u32(..16),
            spread: pick(&mut rng, &[2, 3, 3, 16]),
            rng,
            mode,
            before: State { cpu, data, end: End::NotStarted },
            pointers: [roles[0], roles[1]],
            index: roles[2],
            code: vec![BREAKPOINT; CODE_SIZE],
            steps: Vec::new(),
            undefined: 0,
        };
        for register in [roles[0], roles[1], RSP] {
            this.before.cpu.ints[register] = this.data_address(8);
        }
        this.before.cpu.ints[this.index] = this.rng.i64(-40..40) as u64 & this.register_mask();
        this
    }

    pub fn register_count(&self) -> usize {
        if self.mode == X86::Long { 16 } else { 8 }
    }

    pub fn register_mask(&self) -> u64 {
        u64::MAX >> (64 - self.mode.bits())
    }

    /// An address for an access of `size` bytes. Most are aligned and valid, and the rest lie across an edge.
    pub fn data_address(&mut self, size: usize) -> u64 {
        let size = if size == 0 { 1024 } else { size as u64 };
        let address = match self.rng.u8(..40) {
            0 | 1 => pick(&mut self.rng, &[DATA, DATA + 4096, READ_ONLY, READ_ONLY + 4096]) - self.rng.u64(..=size),
            2..10 => DATA + self.rng.u64(..DATA_SIZE as u64 - size),
            _ => DATA + self.rng.u64(0x800..0x880),
        };
        if one_in(&mut self.rng, 8) { address } else { address & !(size.next_power_of_two().min(64) - 1) }
    }

    /// The address of the next instruction.
    fn position(&self) -> u64 {
        self.steps.last().map_or(START, |step| step.instruction.next_ip())
    }

    /// Appends an instruction. If it runs `alone`, its operands are known.
    fn append(&mut self, instruction: Instruction, bytes: &[u8], alone: bool) {
        self.code[(instruction.ip() - CODE) as usize..][..bytes.len()].copy_from_slice(bytes);
        let known = alone.then_some(&self.before.cpu);
        let undefined = unspecified::flags_after(&instruction, self.undefined, known);
        self.steps.push(Step { instruction, undefined: std::mem::replace(&mut self.undefined, undefined) });
    }

    fn append_made(&mut self, instruction: Instruction) {
        let mut encoder = iced_x86::Encoder::new(self.mode.bits());
        let mut placed = instruction;
        placed.set_len(encoder.encode(&instruction, self.position()).unwrap());
        placed.set_ip(self.position());
        self.append(placed, &encoder.take_buffer(), false);
    }

    fn finish(self) -> Case {
        Case { mode: self.mode, code: self.code, steps: self.steps, undefined: self.undefined, before: self.before }
    }

    /// A case that runs one instance of `code`.
    pub fn single(mode: X86, mut rng: Rng, code: Code) -> Case {
        let flavor = match values::flavor_of(code.op_code().memory_size()) {
            _ if forms::compares_text(code) => Flavor::Text(pick(&mut rng, &[8, 16])),
            Some(flavor) if !one_in(&mut rng, 4) => flavor,
            _ => Flavor::any(&mut rng),
        };
        let x87_flavor = if forms::is_x87(code) { Flavor::Extended } else { flavor };
        let mut this = Self::new(mode, rng, flavor, x87_flavor);
        for _ in 0..10_000 {
            let target = if this.rng.bool() { START + this.rng.u64(20..120) } else { START - this.rng.u64(20..100) };
            if let Some((instruction, bytes)) = this.instance(code, START, target)
                && this.prepare(&instruction)
            {
                this.append(instruction, &bytes, true);
                return this.finish();
            }
        }
        panic!("no instance of {code:?} can be made in {mode:?} mode");
    }

    /// A case that runs a block of instructions drawn from `families`, with forward branches and maybe a loop.
    pub fn block(mode: X86, mut rng: Rng, families: &[&[Code]]) -> Case {
        let flavor = Flavor::any(&mut rng);
        let mut this = Self::new(mode, rng, flavor, Flavor::Extended);
        // The loop's counter is the index register, so that addresses move from turn to turn.
        let looped = this.rng.bool();
        if looped {
            this.before.cpu.ints[this.index] = this.rng.u64(1..6);
        }
        let mut factory = InstructionInfoFactory::new();
        // The target of a forward branch that is still ahead, and the flags that are undefined on the way there.
        let mut pending: Option<(u64, Flags)> = None;
        let mut remaining = if one_in(&mut this.rng, 8) { this.rng.u32(24..90) } else { this.rng.u32(2..24) };
        while remaining > 0 || pending.is_some() {
            let position = this.position();
            if let Some((_, undefined)) = pending.take_if(|(target, _)| *target == position) {
                this.undefined |= undefined;
                continue;
            }
            let family = pick(&mut this.rng, families);
            let (code, target) = (pick(&mut this.rng, family), position + this.rng.u64(7..40));
            let Some((instruction, bytes)) = this.instance(code, position, target) else { continue };
            let branches = instruction.near_branch_target() != 0;
            if let Some((target, _)) = pending.filter(|&(target, _)| instruction.next_ip() > target) {
                (position..target).for_each(|_| this.append_made(Instruction::with(Code::Nopd)));
                continue;
            }
            let writes = |factory: &mut InstructionInfoFactory, register: usize| {
                factory.info(&instruction).used_registers().iter().any(|used| {
                    used.register().full_register() == Register::RAX + register as u32
                        && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                })
            };
            let moves_stack = instruction.is_stack_instruction() && instruction.mnemonic() != Mnemonic::Enter;
            let loses_pointer = this.pointers.iter().any(|&pointer| writes(&mut factory, pointer))
                || !moves_stack && writes(&mut factory, RSP);
            let unfit = writes(&mut factory, this.index)
                || loses_pointer && !one_in(&mut this.rng, 30)
                || branches && (pending.is_some() || instruction.near_branch_target() != target)
                || unspecified::flags_read(&instruction) & this.undefined != 0;
            if unfit || !this.prepare_in_block(&instruction) {
                continue;
            }
            this.append(instruction, &bytes, false);
            if branches {
                pending = Some((target, this.undefined));
            }
            remaining = remaining.saturating_sub(1);
        }
        if looped {
            this.close_loop();
        }
        this.finish()
    }

    fn close_loop(&mut self) {
        let counter = Register::EAX + self.index as u32;
        let count_down = match self.undefined & unspecified::CARRY {
            0 => Instruction::with1(Code::Dec_rm32, counter),
            _ => Instruction::with2(Code::Sub_rm32_imm8, counter, 1),
        };
        self.append_made(count_down.unwrap());
        let branch = if self.mode == X86::Long { Code::Jne_rel32_64 } else { Code::Jne_rel32_32 };
        self.append_made(Instruction::with_branch(branch, START).unwrap());
    }
}
