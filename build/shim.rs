//! The engine's C half: a shared object for each minor version of PHP whose headers are here.

use std::cmp::Reverse;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::run;

const SOURCE: &str = "engine/shim";
const OLDEST: (u8, u8) = (7, 4);
const REMEDY: &str = "fpm is built against PHP's headers. On Debian and Ubuntu they are in php-dev, which `make deps` \
                      installs. Elsewhere, set PHP_CONFIG to the php-config of each PHP that you want to run.";

pub struct Shim {
    pub version: (u8, u8),
    pub file: PathBuf,
}

/// The first is for the first php-config that is named. The others follow, newest first.
pub fn build_all(output: &Path) -> Result<Vec<Shim>, String> {
    println!("cargo::rerun-if-env-changed=PHP_CONFIG");
    let named = env::var("PHP_CONFIG").unwrap_or_default();
    let mut shims = Vec::new();
    for php_config in named.split_whitespace() {
        add(Path::new(php_config), output, &mut shims).map_err(|problem| format!("{problem}\n{REMEDY}"))?;
    }
    for php_config in installed_php_configs() {
        if let Err(problem) = add(&php_config, output, &mut shims) {
            let reason = problem.lines().find(|line| line.contains("error")).unwrap_or(&problem);
            println!("cargo::warning=there will be no engine for {}: {reason}", php_config.display());
        }
    }
    let (_preferred, others) = shims.split_first_mut().ok_or(format!("found no usable php-config. {REMEDY}"))?;
    others.sort_by_key(|shim| Reverse(shim.version));
    Ok(shims)
}

/// `php-config`, `php-config8.4` and their like on PATH.
fn installed_php_configs() -> Vec<PathBuf> {
    let in_directory = |directory: PathBuf| {
        let pattern = format!("{}/php-config*", glob::Pattern::escape(&directory.to_string_lossy()));
        glob::glob(&pattern).into_iter().flatten().flatten()
    };
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).flat_map(in_directory).collect()
}

/// Does nothing for a version that has a shim already.
fn add(php_config: &Path, output: &Path, shims: &mut Vec<Shim>) -> Result<(), String> {
    let ask = |option| run(Command::new(php_config).arg(option));
    let number: u32 = ask("--vernum")?.parse().map_err(|_| format!("{} gives no version.", php_config.display()))?;
    let version @ (major, minor) = ((number / 10000) as u8, (number / 100 % 100) as u8);
    if shims.iter().any(|shim| shim.version == version) {
        return Ok(());
    }
    if version < OLDEST {
        return Err(format!("PHP {major}.{minor} is older than {}.{}, the oldest that fpm runs.", OLDEST.0, OLDEST.1));
    }
    let headers = PathBuf::from(ask("--include-dir")?);
    let path = headers.join("main/php_config.h");
    let settings = fs::read_to_string(&path).map_err(|error| format!("cannot read {}: {error}.", path.display()))?;
    if settings.lines().any(|line| ["#define ZTS 1", "#define ZEND_DEBUG 1"].contains(&line)) {
        return Err(format!("{} is of a thread-safe or debug build, which fpm cannot run.", php_config.display()));
    }
    // Debian keeps all versions' headers side by side, so this notices a new version too.
    let watched = headers.parent().filter(|parent| parent.ends_with("php")).unwrap_or(&headers);
    println!("cargo::rerun-if-changed={}", watched.display());
    shims.push(Shim { version, file: compile(&headers, &settings, output)? });
    Ok(())
}

fn compile(headers: &Path, settings: &str, output: &Path) -> Result<PathBuf, String> {
    let files: Vec<_> = glob::glob(&format!("{SOURCE}/*")).into_iter().flatten().flatten().collect();
    let mut command = cc::Build::new().debug(false).get_compiler().to_command();
    command.args(["-shared", "-D_GNU_SOURCE", "-fno-plt", "-fno-semantic-interposition", "-Wno-unused-parameter"]);
    // A symbol that some build of PHP lacks then fails the start, and not a request.
    command.arg(format!("-Wl,-z,now,--version-script={SOURCE}/exports.map"));
    for directory in ["", "main", "TSRM", "Zend", "ext"] {
        command.arg("-isystem").arg(headers.join(directory));
    }
    command.args(files.iter().filter(|path| path.extension().is_some_and(|extension| extension == "c")));

    // This script runs after every change to the Rust code, so the name tells whether the work has been done.
    let mut inputs = DefaultHasher::new();
    (format!("{command:?}"), settings, fs::read(headers.join("main/php_version.h")).ok()).hash(&mut inputs);
    files.iter().for_each(|path| fs::read(path).ok().hash(&mut inputs));
    let file = output.join(format!("shim-{:016x}.so", inputs.finish()));
    if !file.exists() {
        let unfinished = file.with_extension("new");
        run(command.arg("-o").arg(&unfinished))?;
        fs::rename(unfinished, &file).map_err(|error| format!("cannot write {}: {error}.", file.display()))?;
    }
    Ok(file)
}
