//! Finds libphp, compiles the C shim against its headers, and stamps both binaries with one build id.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const INSTALL: &str = "On Debian and Ubuntu, install the packages php-dev and libphp-embed (`make deps` does). \
                       Elsewhere, install a PHP built with --enable-embed and set PHP_CONFIG to its php-config.";

fn main() {
    for variable in ["PHP_CONFIG", "LIBPHP"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    println!("cargo::rerun-if-changed=src");
    let mut digest = DefaultHasher::new();
    hash_tree(Path::new("src"), &mut digest);
    println!("cargo::rustc-env=FPM_BUILD={:016x}", digest.finish());

    if env::var_os("CARGO_FEATURE_PHP").is_some()
        && let Err(problem) = bind_php()
    {
        println!("cargo::error={problem} {INSTALL}");
    }
}

fn hash_tree(path: &Path, digest: &mut DefaultHasher) {
    match fs::read_dir(path) {
        Ok(entries) => {
            let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
            paths.sort();
            paths.iter().for_each(|path| hash_tree(path, digest));
        }
        Err(_) => fs::read(path).ok().hash(digest),
    }
}

fn php_config(option: &str) -> Result<String, String> {
    let program = env::var("PHP_CONFIG").unwrap_or_else(|_| "php-config".into());
    let output =
        Command::new(&program).arg(option).output().map_err(|error| format!("cannot run {program}: {error}."))?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn bind_php() -> Result<(), String> {
    let full_version = php_config("--version")?;
    let version = full_version.splitn(3, '.').take(2).collect::<Vec<_>>().join(".");
    if php_config("--vernum")?.parse().unwrap_or(0) < 80200 {
        return Err(format!("fpm needs PHP 8.2 or later, and found '{full_version}'."));
    }
    let settings = PathBuf::from(php_config("--include-dir")?).join("main/php_config.h");
    let text =
        fs::read_to_string(&settings).map_err(|error| format!("cannot read {}: {error}.", settings.display()))?;
    if text.lines().any(|line| line.starts_with("#define ZTS ")) {
        return Err("this PHP is a thread-safe (ZTS) build, and fpm needs the ordinary one.".into());
    }
    let library = find_library(&version)?;
    println!("cargo::rerun-if-changed={}", settings.display());
    println!("cargo::rustc-env=FPM_PHP_VERSION={version}");
    println!("cargo::rustc-env=FPM_PHP_PREFIX={}", php_config("--prefix")?);

    let mut shim = cc::Build::new();
    let includes = php_config("--includes")?;
    for directory in includes.split_whitespace().filter_map(|flag| flag.strip_prefix("-I")) {
        shim.flag("-isystem").flag(directory);
    }
    let sources = fs::read_dir("src/php/shim").map_err(|error| format!("cannot list the shim: {error}."))?;
    let mut sources: Vec<_> = sources.flatten().map(|entry| entry.path()).collect();
    sources.sort();
    shim.files(sources.iter().filter(|path| path.extension().is_some_and(|extension| extension == "c")));
    let objects = shim.define("_GNU_SOURCE", None).flag("-Wno-unused-parameter").compile_intermediates();

    let link =
        |argument: &dyn AsRef<Path>| println!("cargo::rustc-link-arg-bin=fpm-php={}", argument.as_ref().display());
    objects.iter().for_each(|object| link(object));
    if env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        link(&"-Wl,--no-as-needed");
        link(&signpost(&library)?);
        for symbol in ["_exit", "fcntl", "setitimer", "zend_signal"] {
            link(&format!("-Wl,--export-dynamic-symbol={symbol}"));
        }
    }
    link(&library);
    link(&"-lc");
    Ok(())
}

fn find_library(version: &str) -> Result<PathBuf, String> {
    if let Some(path) = env::var_os("LIBPHP") {
        return Ok(path.into());
    }
    let prefix = PathBuf::from(php_config("--prefix")?);
    let names =
        [format!("libphp{version}.so"), format!("libphp-{version}.so"), "libphp.so".into(), "libphp.dylib".into()];
    let mut candidates =
        names.iter().flat_map(|name| ["lib", "lib64"].map(|directory| prefix.join(directory).join(name)));
    candidates
        .find(|path| path.exists())
        .ok_or(format!("there is no libphp for PHP {version} under {} (LIBPHP can name it).", prefix.display()))
}

/// Every version of Debian's libphp calls itself `libphp.so`, and that name leads to the newest one installed. An
/// empty library whose own name is the real one's full path makes the loader take that one first.
fn signpost(library: &Path) -> Result<PathBuf, String> {
    let path = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("libsignpost.so");
    let mut compile = cc::Build::new().get_compiler().to_command();
    compile.args(["-shared", "-nostdlib", "-x", "c", "/dev/null", "-o"]).arg(&path);
    match compile.arg(format!("-Wl,-soname,{}", library.display())).status() {
        Ok(status) if status.success() => Ok(path),
        outcome => Err(format!("cannot run the C compiler: {outcome:?}.")),
    }
}
