//! The engine's Rust half. Cargo cannot yet hand one package another's shared object, so a second cargo builds it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn build(output: &Path) -> Result<PathBuf, String> {
    for input in ["src", "engine", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let [cargo, target, profile] = ["CARGO", "TARGET", "PROFILE"].map(|name| env::var(name).expect("cargo sets it"));
    let directory = output.join("runtime");
    let mut build = Command::new(cargo);
    build.args(["build", "--quiet", "--locked", "--package", "fpm-engine", "--target", &target]);
    // Sharing a directory with the cargo that waits for this script would be a deadlock.
    build.env("CARGO_TARGET_DIR", &directory).env("CARGO_BUILD_BUILD_DIR", &directory);
    // Every master copies the object into memory, and debugging information would multiply its size.
    build.env("CARGO_PROFILE_DEV_DEBUG", "false");
    if target.contains("musl") {
        build.env("CARGO_ENCODED_RUSTFLAGS", with_dynamic_libc());
    }
    build.args((profile == "release").then_some("--release"));
    super::run(&mut build)?;
    Ok(directory.join(target).join(profile).join("libfpm_engine.so"))
}

/// Rust links musl statically by default, but the engine has to share PHP's.
fn with_dynamic_libc() -> String {
    const SEPARATOR: &str = "\x1f";
    let inherited = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let others = inherited.split(SEPARATOR).filter(|flag| !flag.is_empty());
    others.chain(["-Ctarget-feature=-crt-static"]).collect::<Vec<_>>().join(SEPARATOR)
}
