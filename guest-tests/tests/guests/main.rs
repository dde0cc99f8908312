//! Runs guest programs under the `weft` command, as one named test for each program, ISA and engine.
//!
//! ```text
//! cargo test -p weft-guest-tests                       everything
//! cargo test -p weft-guest-tests aarch64-jit           one ISA and engine
//! cargo test -p weft-guest-tests case::signal_storm    one program, everywhere
//! ```
//!
//! The tests build weft in their own profile, unless `WEFT_BINARY` names one. `scripts/test` installs the compilers
//! and programs that they need.

mod bad_files;
mod build;
mod cases;
mod command;
mod compile;
mod counts;
mod debugger;
mod disk_cache;
mod models;
mod modules;
mod pairs;
mod process;
mod programs;
mod reports;
mod roots;
mod sandbox;
mod strace;
mod traces;

use libtest_mimic::{Arguments, Trial};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A test that fails by panicking.
fn trial(name: String, body: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        body();
        Ok(())
    })
}

/// One test for each of the functions, named for it. With a first argument, they all take that pair.
macro_rules! trials {
    ($group:literal: $($function:ident),* $(,)?) => {
        [$(crate::trial(format!("{}::{}", $group, stringify!($function)), $function)),*]
    };
    ($pair:ident, $group:literal: $($function:ident),* $(,)?) => {
        [$(crate::trial(format!("{}::{}::{}", $pair, $group, stringify!($function)), move || $function($pair))),*]
    };
}
use trials;

fn main() {
    // The summary repeats each message, so only its place is missing there.
    std::panic::set_hook(Box::new(|panic| panic.location().into_iter().for_each(|at| eprintln!("failed at {at}"))));
    // Many guests die of signals on purpose.
    setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) }).unwrap();

    let mut trials = cases::native_trials();
    trials.extend(command::trials());
    trials.extend(compile::trials());
    trials.extend(bad_files::trials());
    trials.extend(roots::trials());
    trials.extend(disk_cache::trials());
    trials.extend(modules::trials());
    trials.extend(sandbox::trials());
    trials.extend([traces::trials, counts::trials, debugger::trials].into_iter().flat_map(|list| list()));
    for &pair in pairs::PAIRS {
        trials.extend(cases::trials(pair));
        trials.extend(programs::trials(pair));
        trials.extend(modules::pair_trials(pair));
        trials.extend(command::pair_trials(pair));
        trials.extend(reports::trials(pair));
        trials.extend(sandbox::pair_trials(pair));
        trials.extend(strace::trials(pair));
        trials.extend(disk_cache::pair_trials(pair));
        let tools = [traces::pair_trials, counts::pair_trials, models::pair_trials, debugger::pair_trials];
        trials.extend(tools.into_iter().flat_map(|list| list(pair)));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
