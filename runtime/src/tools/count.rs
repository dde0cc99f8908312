//! `weft count`: how many instructions ran, in all and in each function.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::locate::Locator;
use super::tally::Pass;
use super::{Escaped, TextFormat};

/// How many functions a terminal is shown.
const BUSIEST: usize = 20;

/// The instructions of one function, or of all the code in one file that has no symbol. The names are safe to print.
#[derive(Deserialize, Serialize)]
pub struct Function {
    name: Option<String>,
    file: Option<String>,
    instructions: u64,
}

/// One program's share of the count.
pub fn share(passes: &[Pass<'_>], locator: &Locator) -> Vec<Function> {
    let mut counts = BTreeMap::<_, (Option<_>, u64)>::new();
    for Pass { run, lengths, times } in passes {
        let Some((module, start)) = run.position else {
            let (_, count) = counts.entry(None).or_default();
            *count = count.wrapping_add(times.wrapping_mul(lengths.len() as u64));
            continue;
        };
        let offsets =
            lengths.iter().scan(start, |next, &length| Some(std::mem::replace(next, *next + u64::from(length))));
        for symbol in offsets.map(|offset| locator.module(module).symbols().find(offset)) {
            let (_, count) = counts.entry(Some((module, symbol.map(|it| it.code.start)))).or_insert((symbol, 0));
            *count = count.wrapping_add(*times);
        }
    }
    let named = counts.into_iter().map(|(key, (symbol, instructions))| Function {
        name: symbol.map(|symbol| Escaped(symbol.readable_name().as_bytes()).to_string()),
        file: key.map(|(module, _)| locator.module(module).name.clone()),
        instructions,
    });
    named.collect()
}

/// The report on every program's share.
pub fn report(shares: Vec<Function>, format: TextFormat, is_for_terminal: bool) -> String {
    #[derive(Serialize)]
    struct Report {
        instructions: u64,
        functions: Vec<Function>,
    }

    let mut merged = BTreeMap::<_, u64>::new();
    for Function { name, file, instructions } in shares {
        let count = merged.entry((name, file)).or_default();
        *count = count.wrapping_add(instructions);
    }
    let ran = merged.into_iter().filter(|(_, instructions)| *instructions as i64 > 0);
    let mut functions: Vec<_> = ran.map(|((name, file), instructions)| Function { name, file, instructions }).collect();
    functions.sort_by_key(|function| std::cmp::Reverse(function.instructions));
    let instructions = functions.iter().map(|function| function.instructions).sum();
    if format == TextFormat::Json {
        return serde_json::to_string(&Report { instructions, functions }).expect("every key is a string") + "\n";
    }
    let mut text = format!("{instructions} instructions\n");
    let width = instructions.to_string().len();
    let mut line = |count: u64, what: &str| {
        let _ = writeln!(text, "  {count:>width$} {:>6.2}%  {what}", count as f64 * 100.0 / instructions as f64);
    };
    let (shown, rest) =
        functions.split_at(if is_for_terminal { BUSIEST.min(functions.len()) } else { functions.len() });
    for Function { name, file, instructions } in shown {
        let place = file.as_ref().map(|file| format!("{} in {file}", name.as_deref().unwrap_or("(no symbol)")));
        line(*instructions, place.as_deref().unwrap_or("(anonymous memory)"));
    }
    if !rest.is_empty() {
        line(
            rest.iter().map(|function| function.instructions).sum(),
            &format!("({} more; -o FILE lists all)", rest.len()),
        );
    }
    text
}
