//! Watches a program: the calls of one function, the stores to one variable, and its system calls.

mod support;

use weft::{Capture, Config, Linux, Machine, Stop};

#[derive(Default)]
struct Seen {
    steps: u32,
    records: Vec<u128>,
    system_calls: Vec<u64>,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (program, output) = (support::guest("hooks.c", Config::new())?, Capture::new(4096));
    let mut machine = Machine::with_data(&program, Seen::default())?;
    machine.initialize(Linux::new().stdout(output.clone()))?;

    let (step, highest) = (program.symbol("step")?, program.symbol("highest")?);
    machine.on_block(step..=step, |machine| machine.data_mut().steps += 1);
    let watch = machine.on_write(highest..highest + 4, |machine, store| {
        machine.data_mut().records.extend(store.value);
        if store.value > Some(1000) {
            machine.stop();
        }
    })?;
    machine.on_system_call(.., |machine, call| {
        machine.data_mut().system_calls.push(call.number);
        None
    });

    assert_eq!(machine.run()?, Stop::Requested);
    println!("stopped at {:#x}, after the records {:?}", machine.pc(), machine.data().records);
    assert_eq!(machine.data().records.last(), Some(&1186));

    machine.remove_hook(watch)?;
    assert_eq!(machine.run()?, Stop::Exit(0));
    let Seen { steps, system_calls, .. } = machine.into_data();
    println!("{steps} calls of `step`, and the system calls {system_calls:?}");
    assert!(steps == 111 && output.take() == b"111 steps\n");
    Ok(())
}
