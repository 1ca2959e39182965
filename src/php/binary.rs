//! Tells whether an executable can take an engine, by reading it. Running it to ask would run its own `main`.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use memchr::memmem;
use nix::unistd::{AccessFlags, access};
use object::{Object, ObjectSection, ObjectSymbol, ReadCache};

use super::ENGINES;
use crate::config::{PhpBinary, PhpVersion};
use crate::sys::process::Program;
use crate::sys::{self, Context};

/// Why an executable will not do.
pub(super) struct Unfit {
    /// `None` if it is no PHP at all.
    pub version: Option<PhpVersion>,
    pub reason: String,
}

/// What an executable's bytes say of it.
struct Build {
    version: PhpVersion,
    /// What PHP compares with an extension's, after the number of the API: `NTS`, `TS` or `NTS,debug`.
    flavour: String,
    /// Whether it is for the engine's processor and C library.
    is_native: bool,
}

pub(super) fn inspect(path: &Path) -> Result<PhpBinary, Unfit> {
    let not_php = |reason| Unfit { version: None, reason };
    let open = || {
        let real = path.canonicalize()?;
        // Opening a FIFO would wait.
        let metadata = real.metadata()?;
        std::io::Result::Ok((metadata.is_file().then(|| File::open(&real)).transpose()?, real, metadata))
    };
    let (file, real, metadata) = open().context(|| format!("cannot open {}", path.display())).map_err(not_php)?;
    let Some((build, file)) = file.and_then(|file| Some((read_build(&file)?, file))) else {
        return Err(not_php(format!(
            "{} is not a php-fpm, php-cgi or php that can load extensions; name the real executable, and not a script or a part of fpm",
            path.display()
        )));
    };
    let version = build.version;
    let unfit = |reason| Unfit { version: Some(version), reason: format!("{} {reason}", path.display()) };
    if let Some(obstacle) = obstacle(&build, &file, &metadata, &real) {
        return Err(unfit(obstacle.to_owned()));
    }
    ENGINES.shim(version).map_err(|reason| unfit(format!("cannot be used: {reason}")))?;
    Ok(PhpBinary { path: real, version, stamp: stamp(&metadata) })
}

fn obstacle(build: &Build, file: &File, metadata: &Metadata, path: &Path) -> Option<&'static str> {
    Some(if !build.flavour.starts_with("NTS") {
        "is a thread-safe (ZTS) build; install the ordinary build of PHP, or name it with php.binary"
    } else if build.flavour != "NTS" {
        "is a debug build; install the ordinary build of PHP, or name it with php.binary"
    } else if !build.is_native {
        "is for another processor or C library than this fpm; build fpm on the system that PHP is from"
    } else if metadata.mode() & 0o6000 != 0 || sys::process::has_capabilities(file) {
        // The loader would leave the engine out, and the program would be php-fpm again.
        "is setuid or setgid, or has file capabilities; remove them, or name a plain copy with php.binary"
    } else if access(path, AccessFlags::X_OK).is_err() {
        "is not executable"
    } else {
        return None;
    })
}

fn read_build(file: &File) -> Option<Build> {
    let cache = ReadCache::new(file);
    let elf = object::File::parse(&cache).ok()?;
    let has =
        |name, is_defined| elf.dynamic_symbols().any(|it| it.name() == Ok(name) && it.is_definition() == is_defined);
    if !has("php_module_startup", true) || !has("__libc_start_main", false) {
        return None;
    }
    let section = |name| elf.section_by_name(name)?.data().ok();
    let constants = section(".rodata")?;
    let version = texts_after(constants, "X-Powered-By: PHP/").find_map(PhpVersion::of_release)?;
    let flavour = texts_after(constants, "API20").find_map(|rest| Some(rest.split_once(',')?.1.to_owned()))?;
    let is_musl = memmem::find(section(".interp")?, b"ld-musl").is_some();
    let is_our_processor = object::File::parse(ENGINES.runtime).is_ok_and(|it| it.architecture() == elf.architecture());
    Some(Build { version, flavour, is_native: is_our_processor && is_musl == cfg!(target_env = "musl") })
}

/// The rest of each C string that has `mark` in it.
fn texts_after<'a>(bytes: &'a [u8], mark: &'a str) -> impl Iterator<Item = &'a str> {
    let rest = move |at: usize| std::ffi::CStr::from_bytes_until_nul(&bytes[at + mark.len()..]).ok()?.to_str().ok();
    memmem::find_iter(bytes, mark).filter_map(rest)
}

fn stamp(metadata: &Metadata) -> [u64; 4] {
    [
        metadata.dev(),
        metadata.ino(),
        metadata.size(),
        (metadata.mtime() as u64).wrapping_shl(30) | metadata.mtime_nsec() as u64,
    ]
}

/// Opens the file that was inspected, or one that will do as well.
pub fn open(binary: &PhpBinary) -> Result<Program, String> {
    let program = Program::open(binary.path.clone())?;
    check(&program, binary).map(|()| program)
}

/// Holding a file open does not keep `cp` from writing over it, and one version's shim must not meet another's PHP.
pub fn check(program: &Program, binary: &PhpBinary) -> Result<(), String> {
    let metadata = program.file.metadata().context(|| format!("cannot read {}", binary.path.display()))?;
    let is_alike = |build: Build| {
        build.version == binary.version && obstacle(&build, &program.file, &metadata, &binary.path).is_none()
    };
    if stamp(&metadata) == binary.stamp || read_build(&program.file).is_some_and(is_alike) {
        return Ok(());
    }
    Err(format!("{} has been overwritten with another kind of program; reload fpm", binary.path.display()))
}
