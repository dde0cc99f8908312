//! Counts the words of standard input into a file, and prints the commonest.

use std::collections::HashMap;

fn main() -> std::io::Result<()> {
    let (text, mut counts) = (std::io::read_to_string(std::io::stdin())?, HashMap::new());
    text.split_whitespace().for_each(|word| *counts.entry(word).or_insert(0) += 1);
    std::fs::create_dir_all("out/deep")?;
    std::fs::write("out/deep/counts", format!("{:?}", counts.iter().max_by_key(|entry| entry.1)))?;
    println!("{}", std::fs::read_to_string(std::fs::canonicalize("out/deep/counts")?)?);
    assert!(std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).is_err());
    std::fs::remove_dir_all("out")
}
