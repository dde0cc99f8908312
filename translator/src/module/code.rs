//! Verifies a file's forms and instructions, and finds an instruction by its address.
//!
//! The instructions are two columns: heads of one width, and arguments whose sizes their forms give. Checking them
//! all therefore takes one addition and no unpredictable branch for each.

use super::error::{ModuleError, Result, place, require};
use super::form::Decoder;
use super::wire::Reader;
use super::{Segment, rules};
use crate::GuestAddress;
use crate::bytecode::{Block, Builder, FloatRules, VerifyError};

/// A head has an instruction's length in this many low bits, and the number of its form above.
pub(super) const LENGTH_BITS: u32 = 8;
/// The most instructions that a search steps over.
const STRIDE: usize = 16;

#[derive(Clone, Copy)]
struct Form {
    position: u32,
    argument_size: u32,
}

/// Where a stretch of consecutive instructions starts. It ends where the next one's heads start.
#[derive(Clone, Copy)]
struct Landmark {
    address: GuestAddress,
    head: u32,
    arguments: u32,
}

#[derive(Clone)]
pub(super) struct Code {
    forms: Vec<Form>,
    landmarks: Vec<Landmark>,
    head_size: usize,
    /// Where the heads end.
    end: usize,
}

/// The form and the length in the head at `position`. Eight bytes or more of the file come before any head.
#[inline]
fn head(file: &[u8], position: usize, size: usize) -> (usize, usize) {
    let word = file[..position + size].last_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes));
    let head = word as usize >> (32 - 8 * size);
    (head >> LENGTH_BITS, head % (1 << LENGTH_BITS))
}

impl Code {
    pub fn read(file: &[u8], reader: &mut Reader<'_>, segments: &[Segment], float_rules: FloatRules) -> Result<Self> {
        let (forms, broken) = read_forms(reader, float_rules)?;
        let head_size = usize::from(reader.byte()?);
        require((1..=4).contains(&head_size), "its instructions' heads have an impossible size")?;
        let head_bytes = reader.bytes()?.len();
        let end = reader.position();
        let argument_bytes = reader.bytes()?.len();
        let (mut position, mut arguments) = (end - head_bytes, reader.position() - argument_bytes);
        let (arguments_end, runs) = (reader.position(), reader.count()?);

        let mut landmarks = Vec::with_capacity(runs + head_bytes / head_size / STRIDE);
        let mut executable = segments.iter().filter(|segment| segment.protection.execute).peekable();
        let mut least = 0_u64;
        for _ in 0..runs {
            let start = GuestAddress(least.saturating_add(reader.number()?));
            let count = usize::try_from(reader.number()?).unwrap_or(usize::MAX);
            require((1..=(end - position) / head_size).contains(&count), "a run has no instructions, or too many")?;
            let (mut address, mut length) = (start, 0);
            for done in (0..count).step_by(STRIDE) {
                landmarks.push(Landmark { address, head: position as u32, arguments: arguments as u32 });
                for _ in done..count.min(done + STRIDE) {
                    let form;
                    (form, length) = head(file, position, head_size);
                    require(form < forms.len() && length != 0, "an instruction has no form or no length")?;
                    arguments += forms[form].argument_size as usize;
                    (position, address) = (position + head_size, address + length as u64);
                }
            }
            while executable.next_if(|segment| segment.address + segment.size <= start).is_some() {}
            let fits = executable.peek().is_some_and(|segment| segment.holds(start, address - start));
            place(fits, "the code", start, "is not within one executable segment; add or extend one")?;
            least = address.0 - length as u64 + 1;
        }
        require(position == end && arguments == arguments_end, "its instructions do not match their runs and forms")?;

        let code = Self { forms, landmarks, head_size, end };
        let Some((form, error)) = broken else { return Ok(code) };
        let user = code.instructions(file, GuestAddress(0)).find(|it| it.form == code.forms[form].position);
        Err(ModuleError::Instruction { address: user.map_or(GuestAddress(0), |it| it.address), error })
    }

    /// The instructions in order, from a little before `address`.
    pub fn instructions<'a>(&'a self, file: &'a [u8], address: GuestAddress) -> Instructions<'a> {
        let first = self.landmarks.partition_point(|landmark| landmark.address <= address).saturating_sub(1);
        let landmarks = &self.landmarks[first..];
        let end = Landmark { address, head: self.end as u32, arguments: 0 };
        Instructions { code: self, file, next: landmarks.first().copied().unwrap_or(end), landmarks }
    }
}

/// The number of a form that breaks a rule, and how.
type Broken = (usize, VerifyError);

/// Gives the forms, and the first that breaks a rule. The error waits until an instruction can be named for it.
fn read_forms(reader: &mut Reader<'_>, float_rules: FloatRules) -> Result<(Vec<Form>, Option<Broken>)> {
    let count = reader.count()?;
    let (mut forms, mut broken, mut block) = (Vec::with_capacity(count), None, Block::default());
    let mut decoder = Decoder { form: reader.clone(), arguments: &[], used: 0, address: GuestAddress(0) };
    for number in 0..count {
        let position = decoder.form.position() as u32;
        let builder = Builder::new(&mut block, decoder.address, float_rules);
        builder.instruction(decoder.address, 1);
        decoder.decode(&builder)?;
        if !builder.is_finished() {
            builder.jump(decoder.address + 1);
        }
        forms.push(Form { position, argument_size: std::mem::take(&mut decoder.used) as u32 });
        broken = broken.or_else(|| rules::check(&block).err().map(|error| (number, error)));
    }
    reader.take((decoder.form.position() - reader.position()) as u64)?;
    Ok((forms, broken))
}

/// An instruction of a verified file.
#[derive(Clone, Copy)]
pub(super) struct Instruction<'a> {
    pub address: GuestAddress,
    pub length: usize,
    file: &'a [u8],
    form: u32,
    arguments: u32,
}

impl Instruction<'_> {
    /// Appends its ops, without a marker.
    pub fn append_to(&self, builder: &Builder<'_>) {
        let (form, arguments) = (Reader::at(self.file, self.form as usize), &self.file[self.arguments as usize..]);
        Decoder { form, arguments, used: 0, address: self.address }.decode(builder).expect("loading decoded it");
    }
}

pub(super) struct Instructions<'a> {
    code: &'a Code,
    file: &'a [u8],
    next: Landmark,
    /// Those that have not been passed.
    landmarks: &'a [Landmark],
}

impl<'a> Instructions<'a> {
    /// Goes on to the instruction at `address`, or past where it would be.
    pub fn seek(&mut self, address: GuestAddress) -> Option<Instruction<'a>> {
        self.find(|instruction| instruction.address >= address).filter(|instruction| instruction.address == address)
    }
}

impl<'a> Iterator for Instructions<'a> {
    type Item = Instruction<'a>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if let [landmark, rest @ ..] = self.landmarks
            && landmark.head == self.next.head
        {
            (self.next, self.landmarks) = (*landmark, rest);
        }
        let Landmark { address, head: position, arguments } = self.next;
        if position as usize == self.code.end {
            return None;
        }
        let (form, length) = head(self.file, position as usize, self.code.head_size);
        let form = self.code.forms[form];
        self.next = Landmark {
            address: address + length as u64,
            head: position + self.code.head_size as u32,
            arguments: arguments + form.argument_size,
        };
        Some(Instruction { address, length, file: self.file, form: form.position, arguments })
    }
}
