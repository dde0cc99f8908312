//! A snapshot fuzzer. It keeps each input that takes a new branch, and so finds a bug that is behind five exact bytes.

mod support;

use weft::{Config, Error, Linux, Machine, Protection, Stop};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let program = support::guest("fuzz.c", Config::new())?;
    let parse = program.function::<u64, ()>("parse")?;
    let mut machine = Machine::new(&program)?;
    machine.initialize(Linux::new())?;
    let buffer = machine.allocate(4096, Protection::READ_WRITE)?;
    machine.set_coverage(true);
    let clean = machine.snapshot()?;

    let (mut random, mut corpus) = (fastrand::Rng::with_seed(1), vec![[0_u8; 8]]);
    let mut known = vec![0; machine.coverage().len() / 16];
    for run in 1..=1_000_000 {
        // The newest input has come furthest.
        let mut input = if random.bool() { corpus[corpus.len() - 1] } else { corpus[random.usize(..corpus.len())] };
        input[random.usize(..8)] = random.u8(..);

        machine.restore(&clean)?;
        machine.clear_coverage();
        machine.set_fuel(Some(10_000));
        machine.write(buffer, &input)?;
        match machine.call(parse, buffer) {
            Err(Error::Stopped(Stop::Fault(fault))) => {
                println!("run {run}: \"{}\" made {fault}", input.escape_ascii());
                assert!(input.starts_with(b"WEFT!"));
                return Ok(());
            }
            outcome => outcome?,
        }
        let mut is_new = false;
        for (counts, known) in machine.coverage().as_chunks().0.iter().zip(&mut known) {
            let bits = u128::from_ne_bytes(*counts);
            is_new |= bits & !*known != 0;
            *known |= bits;
        }
        corpus.extend(is_new.then_some(input));
    }
    Err("the bug was not found".into())
}
