//! Builds what fpm loads into PHP's executable, and writes the table by which `src/php/engines.rs` embeds it.

mod runtime;
mod shim;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build");
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    // Clippy runs nothing, and checks the engine as a package of its own.
    let is_wanted = cfg!(feature = "engines") && env::var_os("CLIPPY_ARGS").is_none();
    let table = if is_wanted { build_engines(&output) } else { Ok("Engines { runtime: &[], shims: &[] }".into()) };
    match table {
        Ok(table) => fs::write(output.join("engines.rs"), table).expect("OUT_DIR is writable"),
        Err(problem) => problem.lines().for_each(|line| println!("cargo::error={line}")),
    }
}

fn build_engines(output: &Path) -> Result<String, String> {
    let mut shims = String::new();
    for shim::Shim { version: (major, minor), file } in shim::build_all(output)? {
        shims += &format!("(PhpVersion({major}, {minor}), include_bytes!({file:?})),");
    }
    Ok(format!("Engines {{ runtime: include_bytes!({:?}), shims: &[{shims}] }}", runtime::build(output)?))
}

/// Gives what it printed, or what it complained of.
fn run(command: &mut Command) -> Result<String, String> {
    let program = command.get_program().display().to_string();
    let outcome = command.output().map_err(|error| format!("cannot run {program}: {error}."))?;
    if !outcome.status.success() {
        return Err(format!("{program} failed:\n{}", String::from_utf8_lossy(&outcome.stderr)));
    }
    Ok(String::from_utf8_lossy(&outcome.stdout).trim().into())
}
