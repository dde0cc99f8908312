//! Turns the options into the settings of a run, and those that last back into options for the next program.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use clap::ValueEnum;
use weft_translator::interp::Dispatch;
use weft_translator::opt::Passes;
use weft_translator::{EngineKind, Tiering};

use super::Failure;
use super::binfmt::Handover;
use super::options::{DispatchMethod, Engine, Inherited, Run, read_options};
use super::tools::{ProcessorChoice, ToolFiles};
use crate::linux::root::Root;
use crate::linux::{DiskCache, InitialStack, Settings};
use crate::tools::Escaped;

/// What the command line asks for.
pub struct Invocation {
    pub settings: Settings,
    pub output: Option<PathBuf>,
    pub tool_files: ToolFiles,
    pub inherited: Option<Inherited>,
    /// The program to run, as it was named.
    pub program: OsString,
    /// Its file, if the weft before this one could not leave that open.
    pub file: Option<PathBuf>,
    pub arguments: Vec<OsString>,
    /// Whether `mirror` was asked for by the user, rather than by a weft that is running another program.
    pub insists_on_mirror: bool,
    /// The same for an x86 model.
    pub names_x86_model: bool,
}

pub fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

impl Run {
    /// The options that hold for every program that the guest goes on to run.
    fn lasting_options(&self, weft: OsString) -> Vec<CString> {
        let flags = [(self.stats, "--stats"), (self.perf_map, "--perf-map"), (self.strace, "--strace")];
        let disabled = Passes::NAMED.iter().filter(|pass| self.disable_passes.is_some_and(|all| all.contains(pass.1)));
        let disabled = disabled.map(|pass| pass.0).collect::<Vec<_>>().join(",");
        let flags = flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1.into());
        let options = (self.lasting_tool_options().into_iter().chain(flags))
            .chain((self.engine != Engine::Auto).then(|| format!("--engine={}", name_of(self.engine))))
            .chain((self.engine == Engine::Interp).then(|| format!("--dispatch={}", name_of(self.dispatch))))
            .chain(self.hot_after.map(|runs| format!("--hot-after={runs}")))
            .chain(self.cache_size.map(|size| format!("--cache-size={size}")))
            .chain((!disabled.is_empty()).then(|| format!("--disable-passes={disabled}")))
            .map(String::into_bytes)
            .chain(self.root.iter().map(|root| [b"-L", root.as_os_str().as_bytes()].concat()));
        [weft.into_vec()].into_iter().chain(options).filter_map(|option| CString::new(option).ok()).collect()
    }

    /// The folder for translations. A weft that binfmt_misc starts is often in a root that is being built, and so makes
    /// none unasked. One with more rights than its caller uses none.
    fn find_disk_cache(&self, stack: &InitialStack, is_from_binfmt: bool) -> Result<Option<DiskCache>, Failure> {
        if let Some(inherited) = &self.inherit {
            return Ok(inherited.disk_cache.clone());
        }
        let variable = |name| stack.variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let chosen = self.disk_cache.clone().or_else(|| variable("WEFT_DISK_CACHE"));
        let is_off = chosen.as_ref().is_some_and(|path| path.as_os_str().eq_ignore_ascii_case("off"));
        if is_off || self.requests().follows_code() || stack.auxiliary_value(libc::AT_SECURE).is_some_and(|it| it != 0)
        {
            return Ok(None);
        }
        if let Some(path) = chosen {
            let folder = std::path::absolute(&path).ok().and_then(DiskCache::made);
            let cause = "cannot keep translations there; name a folder that only you can write to, or `off`";
            // Only the option insists, as the variable also reaches programs that run as other users.
            let is_refused = folder.is_none() && self.disk_cache.is_some();
            return if is_refused { Err(Failure::of_file(super::FAILED, path.as_os_str(), cause)) } else { Ok(folder) };
        }
        let absolute = |name| variable(name).filter(|path| path.is_absolute());
        let base = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME").or_else(listed_home)?.join(".cache")));
        let find = if is_from_binfmt { DiskCache::existing } else { DiskCache::made_at_home };
        Ok(base.and_then(|base| find(base.join("weft/translations"))))
    }

    pub(super) fn edit_environment(&self, environment: &mut Vec<OsString>) -> Result<(), Failure> {
        let name_length = |entry: &[u8]| entry.iter().position(|&byte| byte == b'=').filter(|&length| length > 0);
        let remove = |environment: &mut Vec<OsString>, name: &[u8]| {
            environment.retain(|entry| !entry.as_bytes().strip_prefix(name).is_some_and(|rest| rest.starts_with(b"=")));
        };
        self.unset.iter().flat_map(pieces).for_each(|name| remove(environment, name));
        for list in &self.set {
            // Commas separate variables, as in qemu-user, unless that would leave one with no value.
            let is_list = pieces(list).all(|entry| name_length(entry).is_some());
            for entry in if is_list { pieces(list).collect() } else { vec![list.as_bytes()] } {
                let length = name_length(entry).ok_or_else(|| {
                    Failure::own(format_args!("-E {}: there is no value; write VAR=VALUE", Escaped(entry)))
                })?;
                remove(environment, &entry[..length]);
                environment.push(OsString::from_vec(entry.into()));
            }
        }
        Ok(())
    }
}

/// The user's home by /etc/passwd. The C library's own search would load shared libraries into this static program.
fn listed_home() -> Option<PathBuf> {
    let (id, users) = (crate::host::user_id().to_string(), std::fs::read("/etc/passwd").ok()?);
    let entries = users.split(|&byte| byte == b'\n').map(|line| line.split(|&byte| byte == b':'));
    let home =
        entries.filter(|fields| fields.clone().nth(2) == Some(id.as_bytes())).find_map(|mut fields| fields.nth(5))?;
    Some(PathBuf::from(OsString::from_vec(home.into()))).filter(|home| home.is_absolute())
}

fn pieces(list: &OsString) -> impl Iterator<Item = &[u8]> {
    list.as_bytes().split(|&byte| byte == b',')
}

/// Takes weft's arguments from `stack`, and makes the changes to its environment that they ask for.
pub fn parse(stack: &mut InitialStack) -> Result<Invocation, Failure> {
    let handover = Handover::take(stack);
    let mut arguments = std::mem::take(&mut stack.arguments);
    let first_argument = arguments.first().cloned().unwrap_or_default();
    let mut run = match &handover {
        Some(_) => Run { command: arguments.split_off(1), ..Run::default() },
        None => read_options(arguments)?,
    };
    if run.sandbox.is_on {
        let Err(failure) = run.run_in_sandbox(stack.variable("PATH"));
        return Err(failure);
    }
    let weft = match run.inherit {
        Some(_) => first_argument,
        None => std::path::absolute(&stack.path).unwrap_or_default().into(),
    };
    if run.inherit.is_none() {
        run.root =
            run.root.or_else(|| stack.variable("QEMU_LD_PREFIX").filter(|root| !root.is_empty()).map(PathBuf::from));
        if let Some(root) = &mut run.root {
            *root = std::fs::canonicalize(&root).ok().filter(|root| root.is_dir()).ok_or_else(|| {
                Failure::of_file(super::FAILED, root.as_os_str(), "no such folder; check -L or QEMU_LD_PREFIX")
            })?;
        }
    }
    let tool_files = run.settle_tools(stack)?;
    let disk_cache = run.find_disk_cache(stack, handover.is_some())?;
    run.edit_environment(&mut stack.environment)?;
    let dispatch = match run.dispatch {
        DispatchMethod::Direct => Dispatch::Direct,
        DispatchMethod::Indirect => Dispatch::Indirect,
        DispatchMethod::Switch => Dispatch::Switch,
    };
    let settings = Settings {
        engine: match run.engine {
            Engine::Auto => None,
            Engine::Mirror => Some(EngineKind::Mirror),
            Engine::Jit => {
                Some(EngineKind::Jit(run.hot_after.map_or(Tiering::default(), |threshold| Tiering { threshold })))
            }
            Engine::Interp => Some(EngineKind::Interp(dispatch)),
        },
        passes: Passes::ALL.without(run.disable_passes.unwrap_or(Passes::NONE)),
        cache_size: run.cache_size,
        disk_cache,
        root: run.root.clone().map(Root),
        model: run.model(),
        reports: run.requests(),
        options: if handover.is_some() { Vec::new() } else { run.lasting_options(weft) },
    };
    let is_by_path = run.inherit.as_ref().is_some_and(|inherited| inherited.program < 0) && run.command.len() > 2;
    let file = is_by_path.then(|| run.command.remove(0).into());
    let path_is_separate = run.inherit.is_some() || handover.as_ref().is_some_and(|handover| handover.has_name);
    let program = if path_is_separate { run.command.remove(0) } else { run.command[0].clone() };
    if let (Some(name), Some(first)) = (run.name, run.command.first_mut()) {
        *first = name;
    }
    let opened = handover.and_then(|handover| handover.file).map(|program| Inherited {
        program,
        report: -1,
        weft: -1,
        disk_cache: None,
    });
    Ok(Invocation {
        insists_on_mirror: run.engine == Engine::Mirror && run.inherit.is_none(),
        names_x86_model: matches!(run.cpu, Some(ProcessorChoice::X86(_))) && run.inherit.is_none(),
        settings,
        output: run.log_file,
        tool_files,
        inherited: run.inherit.or(opened),
        program,
        file,
        arguments: run.command,
    })
}
