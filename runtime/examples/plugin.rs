//! Calls a plug-in's functions, gives it one of the host's, and survives its faults.

mod support;

use weft::{Config, Error, Linux, Machine, Protection, Stop};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let program = support::guest("plugin.c", Config::new().memory_limit(64 << 20))?;
    let mut machine = Machine::with_data(&program, Vec::<String>::new())?;
    machine.initialize(Linux::new())?;
    machine.define("report", |machine, message: u64| {
        let message = machine.read_string(message, 100).unwrap_or_default();
        machine.data_mut().push(String::from_utf8_lossy(&message).into());
    })?;

    let text = machine.allocate(4096, Protection::READ)?;
    machine.write(text, b"warp and weft make cloth\0")?;
    let mean_word_length = program.function::<u64, f64>("mean_word_length")?;
    let mean = machine.call(mean_word_length, text)?;
    println!("the mean is {mean}, and the plug-in said {:?}", machine.data());
    assert!(mean == 4.0 && machine.data() == &["5 words"]);

    let Err(Error::Stopped(Stop::Fault(fault))) = machine.call(mean_word_length, 0) else { panic!("no fault") };
    println!("a null pointer gave {fault}");

    machine.set_fuel(Some(1_000_000));
    let endless = machine.call(program.function::<(), ()>("never_return")?, ());
    assert!(matches!(endless, Err(Error::Stopped(Stop::OutOfFuel))));
    println!("an endless loop ran out of fuel at {:#x}", machine.pc());
    Ok(())
}
