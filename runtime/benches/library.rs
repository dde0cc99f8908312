//! Times the library on `scripts/workloads/library/guest.c`, for `scripts/bench --library`. Prints nanoseconds by name.

use std::hint::black_box;
use std::time::{Duration, Instant};

use weft::{Config, Error, Machine, Program, Protection};

/// Prints the best of five times for `body`, for each of `count`.
fn time(name: &str, count: u64, mut body: impl FnMut(u64) -> Result<(), Error>) -> Result<(), Error> {
    let mut best = Duration::MAX;
    for _ in 0..5 {
        let start = Instant::now();
        body(count)?;
        best = best.min(start.elapsed());
    }
    println!("{name} {}", best.as_secs_f64() * 1e9 / count as f64);
    Ok(())
}

fn repeat<T>(count: u64, mut body: impl FnMut(u64) -> Result<T, Error>) -> Result<(), Error> {
    (0..count).try_for_each(|round| body(round).map(|result| _ = black_box(result)))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).filter(|path| path != "--bench").ok_or("run `scripts/bench --library`")?;
    let program = Program::load(Config::new(), path)?;
    let add = program.function::<(u64, u64), u64>("add")?;
    let [call_out, churn, dirty] = ["call_out", "churn", "dirty"].map(|name| program.function::<u64, u64>(name));
    let (call_out, churn, dirty) = (call_out?, churn?, dirty?);

    time("create", 2000, |count| repeat(count, |round| Machine::new(&program)?.call(add, (round, 1))))?;
    let mut machine = Machine::new(&program)?;
    time("call-in", 1_000_000, |count| repeat(count, |round| machine.call(add, (round, 1))))?;
    time("loop", 20_000_000, |count| repeat(1, |_| machine.call(churn, count)))?;
    machine.set_fuel(Some(1 << 60));
    time("fuel-loop", 20_000_000, |count| repeat(1, |_| machine.call(churn, count)))?;
    machine.set_fuel(None);
    machine.define("host", |_, value: u64| value + 2)?;
    time("call-out", 5_000_000, |count| {
        repeat(1, |_| machine.call(call_out, count).map(|sum| assert_eq!(sum, 2 * count)))
    })?;

    for (name, size) in [("restore", 4096), ("restore-1g", 1 << 30)] {
        let mut machine = Machine::new(&program)?;
        let start = machine.allocate(size, Protection::READ_WRITE)?;
        (start..start + size).step_by(4096).try_for_each(|page| machine.write(page, &[1]))?;
        let snapshot = machine.snapshot()?;
        // The stores' faults are part of the cost, so the call counts too.
        time(name, 2000, |count| repeat(count, |_| machine.call(dirty, 7).and_then(|_| machine.restore(&snapshot))))?;
    }
    Ok(())
}
