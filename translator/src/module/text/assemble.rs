//! Reads a text twice: first to give every name its address, and then to build the module.

use std::collections::{BTreeMap, BTreeSet};

use super::expression::{Parser, Scope};
use super::lexer::{self, Cursor, Token, TokenKind};
use super::names::{Meaning, Names};
use super::statement::{self, Step};
use super::{Conventions, FLOAT_RULES, PROTECTIONS, Result, SYMBOL_KINDS, TextError, data};
use crate::GuestAddress;
use crate::bytecode::{Block, Builder, FloatRules, Type};
use crate::module::{MAX_LENGTH, Module, ModuleBuilder, ModuleError, Protection, Segment, Symbol, SymbolKind};

/// The directive that starts an object, and the address and protection of the segment that such objects go to.
const SECTIONS: [(&str, u64, Protection); 3] = [
    ("function", 0x40_0000, Protection::CODE),
    ("constant", 0x1000_0000, Protection::CONSTANT),
    ("data", 0x2000_0000, Protection::DATA),
];
const CODE: usize = 0;
/// Stands among the sections for the data that `at` places.
const PLACED: usize = SECTIONS.len();
const OBJECT_ALIGNMENT: u64 = 16;

/// What the lines that follow add to.
#[derive(Clone, Copy)]
enum Open<'a> {
    Nothing,
    Object { section: usize, name: Token<'a>, start: GuestAddress },
    PlacedData,
    Instruction { address: GuestAddress, length: usize, word: Token<'a> },
}

struct Assembler<'a> {
    abi: &'a Conventions,
    names: Names<'a>,
    /// `None` in the first pass.
    module: Option<ModuleBuilder>,
    float_rules: Option<FloatRules>,
    entry: Option<u64>,
    open: Open<'a>,
    /// The next address of each section.
    next: [GuestAddress; SECTIONS.len() + 1],
    /// The statements since the last label or directive.
    statements: Vec<Vec<Token<'a>>>,
    /// A buffer for one instruction.
    block: Block,
    /// Whether the open function would run on into whatever follows it.
    runs_on: bool,
    properties: BTreeSet<&'static str>,
    /// Where the text put each thing, by the words that a [`ModuleError::Misplaced`] has for it.
    places: BTreeMap<(&'static str, GuestAddress), Token<'a>>,
}

/// Assembles `text`, which may name any of `abis`. The first of those is the default.
///
/// # Panics
/// If `abis` is empty.
pub fn assemble<'a>(text: &'a [u8], abis: &'a [Conventions]) -> Result<Module> {
    let (abi, skipped) = named_abi(text, abis)?.unwrap_or((&abis[0], 0));
    let mut first = Assembler::new(abi, Names::new(abi), None);
    first.read(text, skipped)?;
    let module = ModuleBuilder::new(abi.name, first.float_rules.unwrap_or(abi.processor.float_rules()));
    first.names.is_complete = true;
    let mut second = Assembler::new(abi, first.names, Some(module));
    second.read(text, skipped)?;
    second.finish(text)
}

/// The ABI that the first line with any tokens names, and the number of lines to the end of that one.
fn named_abi<'a>(text: &[u8], abis: &'a [Conventions]) -> Result<Option<(&'a Conventions, usize)>> {
    for (number, line) in (1..).zip(lexer::lines(text)) {
        let mut tokens = Cursor(&lexer::tokens(text, line)?);
        if tokens.is_at_end() {
            continue;
        }
        if !tokens.accept("abi") {
            break;
        }
        let (token, name) = (tokens.peek(0), tokens.joined());
        let all = abis.iter().map(|abi| abi.name).collect::<Vec<_>>().join(" or ");
        let named = abis.iter().find(|abi| abi.name.eq_ignore_ascii_case(&name));
        let abi = named.ok_or_else(|| token.error(format_args!("there is no such ABI; use {all}")))?;
        return tokens.finish().map(|()| Some((abi, number)));
    }
    Ok(None)
}

impl<'a> Assembler<'a> {
    fn new(abi: &'a Conventions, names: Names<'a>, module: Option<ModuleBuilder>) -> Self {
        Self {
            abi,
            names,
            module,
            float_rules: None,
            entry: None,
            open: Open::Nothing,
            next: std::array::from_fn(|section| GuestAddress(SECTIONS.get(section).map_or(0, |it| it.1))),
            statements: Vec::new(),
            block: Block::default(),
            runs_on: false,
            properties: BTreeSet::new(),
            places: BTreeMap::new(),
        }
    }

    fn read(&mut self, text: &'a [u8], skipped: usize) -> Result<()> {
        for line in lexer::lines(text).skip(skipped) {
            let mut tokens = lexer::tokens(text, line)?;
            let labels = tokens.chunks_exact(2).take_while(|pair| pair[0].kind == TokenKind::Word && pair[1].is(":"));
            for label in tokens.drain(..2 * labels.count()).step_by(2) {
                self.label(label)?;
            }
            if tokens.len() > 1 && (tokens[1].is("=") || !self.directive(Cursor(&tokens))?) {
                let is_code = matches!(self.open, Open::Object { section: CODE, .. } | Open::Instruction { .. });
                tokens[0].require(is_code, "expected a directive or data; code goes after `function NAME`")?;
                self.statements.push(tokens);
            }
        }
        self.close()
    }

    /// Runs `read` on the rest of a line, where only constants will do.
    fn parse<T>(
        &self,
        tokens: &mut Cursor<'a, '_>,
        read: impl FnOnce(&mut Parser<'a, '_, '_>) -> Result<T>,
    ) -> Result<T> {
        let mut parser = Parser::new(*tokens, &self.names, None);
        let result = read(&mut parser)?;
        tokens.0 = &tokens.0[tokens.0.len() - parser.tokens.0.len()..];
        Ok(result)
    }

    /// Constants with commas between them.
    fn constants<const COUNT: usize>(&self, tokens: &mut Cursor<'a, '_>) -> Result<[u64; COUNT]> {
        let mut numbers = [0; COUNT];
        for (index, number) in numbers.iter_mut().enumerate() {
            if index > 0 {
                tokens.expect(",")?;
            }
            *number = self.parse(tokens, |parser| parser.constant())?;
        }
        Ok(numbers)
    }

    fn define(&mut self, name: Token<'a>, meaning: Meaning) -> Result<()> {
        if self.module.is_none() { self.names.define(name, meaning) } else { Ok(()) }
    }

    fn section(&self) -> Option<usize> {
        match self.open {
            Open::Object { section, .. } => Some(section),
            Open::PlacedData => Some(PLACED),
            Open::Nothing | Open::Instruction { .. } => None,
        }
    }

    fn label(&mut self, name: Token<'a>) -> Result<()> {
        let section =
            self.section().ok_or_else(|| name.error("a label goes after `function`, `data` or `constant`"))?;
        self.flush()?;
        self.runs_on = true;
        self.define(name, Meaning::Number(self.next[section].0))
    }

    /// Carries out the line if it is a directive or data, and returns whether it is.
    fn directive(&mut self, mut tokens: Cursor<'a, '_>) -> Result<bool> {
        let word = tokens.peek(0);
        if self.data(tokens)? {
            return Ok(true);
        }
        tokens.next();
        if let Some(section) = SECTIONS.iter().position(|section| word.is(section.0)) {
            self.object(section, &mut tokens)?;
        } else if word.is("define") || word.is("register") {
            self.definition(word, &mut tokens)?;
        } else if ["abi", "float_rules", "entry", "property", "symbol"].iter().any(|name| word.is(name)) {
            self.close()?;
            self.description(word, &mut tokens)?;
        } else if ["segment", "at", "instruction"].iter().any(|name| word.is(name)) {
            self.close()?;
            self.placement(word, &mut tokens)?;
        } else {
            return Ok(false);
        }
        tokens.finish().map(|()| true)
    }

    /// `function NAME`, or `data NAME` or `constant NAME` with or without `=` and a line of data.
    fn object(&mut self, section: usize, tokens: &mut Cursor<'a, '_>) -> Result<()> {
        self.close()?;
        let name = tokens.take(TokenKind::Word, "a name")?;
        let start = GuestAddress(self.next[section].0.next_multiple_of(OBJECT_ALIGNMENT));
        self.define(name, Meaning::Number(start.0))?;
        (self.open, self.next[section], self.runs_on) = (Open::Object { section, name, start }, start, true);
        tokens.accept(":");
        if section == CODE {
            self.names.scope = name.text();
        } else if tokens.accept("=") {
            tokens.peek(0).require(self.data(*tokens)?, "expected data, such as \"text\", i32 1, 2 or zeros 64")?;
            tokens.skip_rest();
        }
        Ok(())
    }

    /// `define NAME = CONSTANT` or `register NAME = REGISTER`.
    fn definition(&mut self, word: Token<'a>, tokens: &mut Cursor<'a, '_>) -> Result<()> {
        if self.section() != Some(CODE) {
            self.close()?;
        }
        let name = tokens.take(TokenKind::Word, "a name")?;
        tokens.expect("=")?;
        let meaning = self.parse(tokens, |parser| match word.is("define") {
            true => parser.constant().map(Meaning::Number),
            false => parser.register().map(|(class, number)| Meaning::Register(class, number)),
        })?;
        self.define(name, meaning)
    }

    /// The directives that take up no addresses.
    fn description(&mut self, word: Token<'a>, tokens: &mut Cursor<'a, '_>) -> Result<()> {
        word.require(!word.is("abi"), "`abi` must be the first line that is not a comment")?;
        let once = |is_first| word.require(is_first, "this is given twice; remove one");
        if word.is("float_rules") {
            let rules = FLOAT_RULES[tokens.choose(&FLOAT_RULES.map(|rules| rules.0))?].1;
            return once(self.float_rules.replace(rules).is_none());
        }
        let Some(mut module) = self.module.take() else {
            tokens.skip_rest();
            return Ok(());
        };
        if word.is("entry") {
            let (first, [entry]) = (tokens.peek(0), self.constants(tokens)?);
            once(self.entry.replace(entry).is_none())?;
            self.places.insert(("the entry", GuestAddress(entry)), first);
        } else if word.is("property") {
            let name = self.abi.properties[tokens.choose(self.abi.properties)?];
            tokens.expect("=")?;
            once(self.properties.insert(name))?;
            module.property(name, self.constants::<1>(tokens)?[0]);
        } else {
            let kind = SYMBOL_KINDS[tokens.choose(&SYMBOL_KINDS.map(|kind| kind.0))?].1;
            let name = tokens.take(TokenKind::String, "the symbol's name in double quotes")?.unquoted()?;
            tokens.expect(",")?;
            let [address, size] = self.constants(tokens)?;
            module.symbol(Symbol { name: &name, address: GuestAddress(address), size, kind });
        }
        self.module = Some(module);
        Ok(())
    }

    /// The directives that choose their own addresses.
    fn placement(&mut self, word: Token<'a>, tokens: &mut Cursor<'a, '_>) -> Result<()> {
        let address = GuestAddress(self.constants::<1>(tokens)?[0]);
        if word.is("at") {
            (self.open, self.next[PLACED]) = (Open::PlacedData, address);
            return Ok(());
        }
        tokens.expect(",")?;
        let (second, [size]) = (tokens.peek(0), self.constants(tokens)?);
        if word.is("instruction") {
            second.require((1..=MAX_LENGTH as u64).contains(&size), "a length goes from 1 to 255")?;
            self.open = Open::Instruction { address, length: size as usize, word };
            return Ok(());
        }
        tokens.expect(",")?;
        let protection = Protection::from_bits(tokens.choose(&PROTECTIONS)? as u8);
        self.places.insert(("the segment", address), word);
        if let Some(module) = &mut self.module {
            module.segment(Segment { address, size, protection });
        }
        Ok(())
    }

    /// Adds the line if it is data, and returns whether it is.
    fn data(&mut self, mut tokens: Cursor<'a, '_>) -> Result<bool> {
        let first = tokens.peek(0);
        let ty = if first.kind == TokenKind::String { Some(Type::I8) } else { data::item_type(first) };
        if ty.is_none() && !first.is("zeros") && !first.is("align") {
            return Ok(false);
        }
        let section = self.section().filter(|&section| section != CODE);
        let section = section.ok_or_else(|| first.error("data goes after `data NAME` or `constant NAME`"))?;
        let address = self.next[section];
        if first.kind == TokenKind::Word {
            tokens.next();
        }
        let size = match ty {
            Some(ty) if self.module.is_none() => return self.advance(section, data::size(tokens, ty)?, first),
            Some(ty) => {
                let bytes = self.parse(&mut tokens, |parser| data::items(parser, ty))?;
                self.places.insert(("the data", address), first);
                if let Some(module) = &mut self.module {
                    module.data(address, &bytes);
                }
                bytes.len() as u64
            }
            None if first.is("zeros") => self.constants::<1>(&mut tokens)?[0],
            None => {
                let (token, [alignment]) = (tokens.peek(0), self.constants(&mut tokens)?);
                token.require(alignment.is_power_of_two(), "an alignment is a power of two")?;
                address.0.wrapping_neg() % alignment
            }
        };
        tokens.finish()?;
        self.advance(section, size, first)
    }

    fn advance(&mut self, section: usize, size: u64, token: Token<'a>) -> Result<bool> {
        let limit = SECTIONS.get(section + 1).map_or(crate::module::load::ADDRESS_LIMIT, |next| next.1);
        let fits = self.next[section].0.saturating_add(size) <= limit;
        token.require(fits, format_args!("this goes past {limit:#x}, where its segment must end; make it smaller"))?;
        self.next[section] = self.next[section] + size;
        Ok(true)
    }

    /// Assembles the statements that have been gathered.
    fn flush(&mut self) -> Result<()> {
        let statements = std::mem::take(&mut self.statements);
        let steps = statement::steps(&statements);
        if let Open::Instruction { address, length, word } = self.open {
            return self.instruction(address, length, word, &steps);
        }
        statement::instructions(&steps).into_iter().try_for_each(|steps| {
            let (address, length, first) = (self.next[CODE], self.abi.instruction_length, steps[0].tokens[0]);
            self.advance(CODE, length as u64, first)?;
            self.instruction(address, length, first, steps)
        })
    }

    fn instruction(
        &mut self,
        address: GuestAddress,
        length: usize,
        first: Token<'a>,
        steps: &[Step<'a, '_>],
    ) -> Result<()> {
        let Some(module) = &mut self.module else { return Ok(()) };
        let is_new = self.places.insert(("the code", address), first).is_none();
        first.require(is_new, format_args!("there is already an instruction at {address:?}; move one"))?;
        let builder = Builder::new(&mut self.block, address, FloatRules::default());
        builder.instruction(address, length);
        let mut scope = Scope { builder: &builder, values: Default::default(), origins: Vec::new() };
        for &step in steps {
            let mut parser = Parser::new(Cursor(step.tokens), &self.names, Some(&mut scope));
            parser.step(step, self.abi, address + length as u64)?;
        }
        let origins = scope.origins;
        self.runs_on = !builder.is_finished();
        module.block(&self.block).map(drop).map_err(|error| match error {
            ModuleError::Instruction { error, .. } => {
                let origin = origins.iter().rfind(|origin| origin.0 <= error.index).map_or(first, |origin| origin.1);
                origin.error(format_args!("`{}` {}", error.name, error.problem))
            }
            other => first.error(other),
        })
    }

    /// Ends whatever is open.
    fn close(&mut self) -> Result<()> {
        self.flush()?;
        if let Open::Object { section, name, start } = self.open {
            let size = self.next[section] - start;
            let kind = if section == CODE { SymbolKind::Function } else { SymbolKind::Data };
            if let Some(module) = &mut self.module {
                let cure = "end it with `return`, `goto` or `syscall exit_group(0)`";
                name.require(
                    section != CODE || !self.runs_on,
                    format_args!("this function runs past its end; {cure}"),
                )?;
                module.symbol(Symbol { name: name.bytes, address: start, size, kind });
                self.places.entry(("the segment", GuestAddress(SECTIONS[section].1))).or_insert(name);
            } else if section != CODE {
                self.names.sizes.insert(name.text(), size);
            }
        }
        (self.open, self.names.scope) = (Open::Nothing, "");
        Ok(())
    }

    fn finish(mut self, text: &[u8]) -> Result<Module> {
        let start = lexer::lines(text).next().map_or(0, |line| line.start);
        let of_whole = |message: String| TextError { span: start..start, message };
        let entry = match (self.entry, self.names.find("start")) {
            (Some(entry), _) | (None, Some(Meaning::Number(entry))) => entry,
            _ => {
                return Err(of_whole("there is nowhere to begin; add `function start`, or `entry` and a label".into()));
            }
        };
        let mut module = self.module.take().unwrap_or_default();
        module.entry(GuestAddress(entry));
        for (&(_, start, protection), end) in SECTIONS.iter().zip(self.next).filter(|(it, end)| end.0 > it.1) {
            module.segment(Segment { address: GuestAddress(start), size: end.0 - start, protection });
        }
        module.finish().map_err(|error| match error {
            ModuleError::Misplaced { what, address, .. } if let Some(token) = self.places.get(&(what, address)) => {
                token.error(error)
            }
            _ => of_whole(error.to_string()),
        })
    }
}
