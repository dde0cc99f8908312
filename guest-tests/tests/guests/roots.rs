//! Running other ISAs' programs from a root folder: with `-L`, in a chroot, and through binfmt_misc.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use libtest_mimic::Trial;
use tempfile::TempDir;

use crate::pairs::{Isa, weft};
use crate::process::Run;
use crate::{build, trials};

pub fn trials() -> impl IntoIterator<Item = Trial> {
    trials!("root":
        cross_toolchain_is_found,
        variable_names_the_root,
        missing_root_is_refused,
        missing_libraries_name_the_cure,
        links_resolve_inside,
        guest_runs_guests_and_host_programs,
        relative_root_lasts_across_exec,
        chroot_needs_no_registration,
        binfmt_misc_starts_weft,
        binfmt_misc_starts_weft_for_i386,
        each_isa_executes_the_others,
    )
}

fn root() -> PathBuf {
    build::root(Isa::Aarch64)
}

fn guest() -> PathBuf {
    build::program("surroundings.c", Isa::Aarch64, &[])
}

fn cross_toolchain_is_found() {
    weft().args(["-0", "name"]).arg(guest()).arg("arguments").finish().expect(0, "[name]\n[arguments]\n");
}

fn variable_names_the_root() {
    weft().env("QEMU_LD_PREFIX", root()).arg(root().join("bin/uname")).arg("-m").finish().expect(0, "aarch64\n");
}

fn missing_root_is_refused() {
    weft().args(["-L", "/no/such/root"]).arg(guest()).finish().expect_refusal(125, "/no/such/root");
}

fn missing_libraries_name_the_cure() {
    let empty = TempDir::new().unwrap();
    weft().arg("-L").arg(empty.path()).arg(guest()).finish().expect_refusal(126, "libc6-arm64-cross");
}

fn links_resolve_inside() {
    let folder = TempDir::new().unwrap();
    let inside = |path: &str| folder.path().join(path);
    fs::create_dir(inside("etc")).unwrap();
    fs::write(inside("etc/passwd"), "inside\n").unwrap();
    symlink("/etc/passwd", inside("absolute")).unwrap();
    symlink("../../../etc", inside("climbing")).unwrap();
    let program = build::program("first_lines.c", Isa::Aarch64, &["-static"]);
    let paths = ["/absolute", "/climbing/passwd", "/../etc/./passwd", "/etc/group"];
    let host_group = fs::read_to_string("/etc/group").unwrap();
    let expected = format!("{}{}\n", "inside\n".repeat(3), host_group.lines().next().unwrap());
    weft().arg("-L").arg(folder.path()).arg(program).args(paths).finish().expect(0, &expected);
}

fn guest_runs_guests_and_host_programs() {
    let script = r#"/bin/uname -m | /bin/cat; "$1" arguments; "$2" arguments"#;
    let programs = [guest(), build::program("surroundings.c", Isa::HOST, &[])];
    let expected: String = programs.iter().map(|program| format!("[{}]\n[arguments]\n", program.display())).collect();
    let run = weft().arg("-L").arg(root()).arg(root().join("bin/bash")).args(["-c", script, "bash"]).args(programs);
    run.finish().expect(0, &format!("aarch64\n{expected}"));
}

fn relative_root_lasts_across_exec() {
    let run = weft().within(root()).args(["-L", ".", "bin/bash", "-c", "cd /proc; /bin/uname -m; true"]);
    run.finish().expect(0, "aarch64\n");
}

/// The root has no /proc and no weft in it.
fn chroot_needs_no_registration() {
    let run = Run::new("unshare").arg("--map-root-user").arg(build::weft()).arg("/usr/sbin/chroot").arg(root());
    run.args(["/bin/bash", "-c", "/bin/uname -m | /bin/cat"]).finish().expect(0, "aarch64\n");
}

fn binfmt_misc_starts_weft() {
    let script = r#"uname -m; (exec -a custom bash -c 'echo $0'); readlink /proc/self/exe; ls /proc/self/fd"#;
    let descriptors = Run::new("ls").arg("/proc/self/fd").finish().succeeded().output;
    let run = Run::new(Path::new(build::SOURCES).join("../scripts/in-root")).arg(build::weft()).arg(root());
    run.args(["bash", "-c", script]).finish().expect(0, &format!("aarch64\ncustom\n/bin/readlink\n{descriptors}"));
}

/// A program that the kernel ran itself would have the kernel's data page for clocks.
fn binfmt_misc_starts_weft_for_i386() {
    let run = Run::new(Path::new(build::SOURCES).join("../scripts/in-root")).arg(build::weft());
    let maps = run.arg(build::root(Isa::I386)).args(["bash", "-c", "cat /proc/self/maps; :"]).finish().succeeded();
    assert!(maps.output.contains("/bin/cat") && !maps.output.contains("[vvar]"), "{maps}");
}

fn each_isa_executes_the_others() {
    use Isa::{Aarch64, I386, X86_64};
    let chain = [I386, Aarch64, I386, X86_64, I386, I386].map(|isa| build::program("relay.c", isa, &[]));
    weft().args(chain).finish().expect(0, "i686\naarch64\ni686\nx86_64\ni686\ni686\n");
}
