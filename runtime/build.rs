//! Links the `weft` command statically, so that it works in a chroot and ignores the guest's `LD_PRELOAD`.
//!
//! The usual way is `-C target-feature=+crt-static`, but a package cannot ask for that: `cargo install` reads no
//! `.cargo/config.toml`. So the shared libraries that rustc names are shadowed by linker scripts that name archives.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| env::var(name).unwrap_or_default();
    let has_command = env::var_os("CARGO_FEATURE_COMMAND").is_some();
    if has_command {
        // The disk cache is keyed by it.
        println!("cargo::rustc-link-arg-bins=-Wl,--build-id=sha1");
    }
    if !has_command
        || variable("CARGO_CFG_TARGET_ENV") != "gnu"
        || variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static")
    {
        return;
    }
    let linker = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".into());
    let found = Command::new(linker).arg("-print-file-name=libc.a").output();
    if !found.is_ok_and(|found| Path::new(String::from_utf8_lossy(&found.stdout).trim()).is_absolute()) {
        println!("cargo::warning=libc.a is missing, so weft is linked dynamically; install glibc's static library");
        return;
    }
    let folder = PathBuf::from(variable("OUT_DIR"));
    let archives = "GROUP(-l:libc.a -l:libgcc_eh.a -l:libgcc.a)";
    for (library, script) in [("c", archives), ("gcc_s", archives), ("m", "INPUT(-l:libm.a)")] {
        fs::write(folder.join(format!("lib{library}.so")), script).expect("OUT_DIR is writable");
    }
    println!("cargo::rustc-link-arg-bins=-L{}", folder.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
}
