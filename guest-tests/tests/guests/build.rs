//! Builds what the tests run: weft, guest programs and Debian roots. All is kept in Cargo's target folder.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::pairs::Isa;

/// The folder of this crate.
pub const SOURCES: &str = env!("CARGO_MANIFEST_DIR");

/// What the tests run from another ISA's Debian root.
const ROOT_PACKAGES: &[&str] = &["bash", "dash", "coreutils", "sed", "python3", "luajit"];

fn run(command: &mut Command) {
    let result = command.output();
    let result = result.unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test installs what tests need"));
    assert!(result.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&result.stderr));
}

/// The binary under test.
pub fn weft() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(path) = env::var_os("WEFT_BINARY") {
            return fs::canonicalize(path).expect("WEFT_BINARY names a file");
        }
        // Cargo gives a test the binaries of its own package only. This one is in PROFILE/deps.
        let folder = env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
        let profile = folder.file_name().filter(|&name| name != "debug").unwrap_or("dev".as_ref());
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(SOURCES).args(["build", "--package", "weft", "--profile"]).arg(profile);
        run(cargo.arg("--target-dir").arg(Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()));
        folder.join("weft")
    });
    &BINARY
}

/// Has `make` create a file or folder called `name`, once for each `recipe`, even among several processes.
fn cached(name: &str, recipe: impl Hash, make: impl FnOnce(&Path)) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{:016x}", hasher.finish()));
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    let path = folder.join(name);
    if !path.exists() {
        let partial = folder.join("partial");
        make(&partial);
        fs::rename(partial, &path).unwrap();
    }
    path
}

/// The files of one of this crate's folders that have this extension, in order.
pub fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(SOURCES).join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = entries.filter(|path| path.extension() == Some(extension.as_ref())).collect();
    paths.sort();
    paths
}

/// A file in `programs/`.
pub fn source(name: &str) -> PathBuf {
    Path::new(SOURCES).join("programs").join(name)
}

/// Compiles a C, C++, Go or Rust file to a program, or a Java file to a folder of classes. The flag `-musl` picks that C
/// library, which is at hand for the host's ISA only.
pub fn compile(source: &Path, isa: Isa, flags: &[&str]) -> PathBuf {
    let headers: Vec<_> = files("cases", "h").iter().map(|header| fs::read(header).unwrap()).collect();
    let recipe = (fs::read(source).unwrap(), headers, isa.name(), flags);
    cached(source.file_stem().unwrap().to_str().unwrap(), recipe, |output| {
        let language = source.extension().unwrap().to_str().unwrap();
        let compiler = match language {
            "go" => {
                return run(Command::new("go")
                    .env("GOARCH", isa.debian_name().trim_start_matches('i'))
                    .args(["build", "-o"])
                    .args([output, source]));
            }
            "rs" => {
                let options = ["--edition=2024", "-O", "-Ctarget-feature=+crt-static", "-o"];
                return run(Command::new("rustc").args(options).args([output, source]));
            }
            "java" => return run(Command::new("javac").arg("-d").args([output, source])),
            "c" if flags.contains(&"-musl") => "musl-gcc".to_owned(),
            "c" => format!("{}-gcc", isa.triple()),
            _ => format!("{}-g++", isa.triple()),
        };
        let flags = flags.iter().filter(|&&flag| flag != "-musl");
        run(Command::new(compiler).args(["-O2", "-pthread"]).args(flags).arg(source).args(["-lm", "-o"]).arg(output));
    })
}

/// Compiles a file in `programs/`.
pub fn program(name: &str, isa: Isa, flags: &[&str]) -> PathBuf {
    compile(&source(name), isa, flags)
}

/// The folder that holds an ISA's Debian programs. Another ISA's is downloaded on first use.
pub fn root(isa: Isa) -> PathBuf {
    if isa == Isa::HOST {
        return "/".into();
    }
    cached(isa.debian_name(), ROOT_PACKAGES, |folder| {
        let script = Path::new(SOURCES).join("../scripts/make-root");
        run(Command::new(script).arg(isa.debian_name()).arg(folder).args(ROOT_PACKAGES));
    })
}
