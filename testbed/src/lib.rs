//! Servers, clients and fixtures for fpm's tests and benchmarks.
//!
//! Everything lives in a scratch folder, listens on loopback or a unix socket, and is killed when dropped.
//! Helpers panic with an explanation, except those that return a `Result` so that a test can expect a failure.
//!
//! ```no_run
//! use testbed::{Nginx, Server};
//!
//! let server = Server::builder(testbed::oracle()).pool("pm.max_children = 4").script("a.php", "echo 1;").start();
//! assert_eq!(server.get("/a.php").text(), "1");
//! assert_eq!(Nginx::builder(&server).keep_alive(4).start().get("/a.php").status, 200);
//! ```

mod address;
pub mod fastcgi;
pub mod http;
mod nginx;
pub mod process;
mod reply;
mod scratch;
mod server;
mod wait;
mod wordpress;

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;

pub use address::{Address, free_port};
pub use fastcgi::{Connection, Request};
pub use nginx::{Nginx, NginxBuilder};
pub use nix::sys::signal::Signal;
pub use process::{Daemon, Outcome};
pub use reply::Reply;
pub use scratch::Scratch;
pub use server::{Server, ServerBuilder};
pub use wait::{PATIENCE, until, until_some};
pub use wordpress::WordPress;

/// The php-fpm to compare with: `FPM_TEST_ORACLE`, else Debian's for [`php_version`].
pub fn oracle() -> PathBuf {
    env::var_os("FPM_TEST_ORACLE").map_or_else(|| format!("/usr/sbin/php-fpm{}", php_version()).into(), PathBuf::from)
}

/// The first in the list `PHP_CONFIG`, which fpm prefers.
pub fn php_config() -> String {
    env::var("PHP_CONFIG").unwrap_or_default().split_whitespace().next().unwrap_or("php-config").into()
}

/// The version, such as `8.2`, of the PHP that [`php_config`] describes.
pub fn php_version() -> &'static str {
    static VERSION: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        let full = process::run(process::command(php_config()).arg("--version")).success().stdout;
        full.split('.').take(2).collect::<Vec<_>>().join(".")
    });
    &VERSION
}

/// Compares versions such as `8.2`.
pub fn is_at_least(version: &str, oldest: &str) -> bool {
    let numbers = |text: &str| text.split('.').map(|part| part.parse().unwrap()).collect::<Vec<u32>>();
    numbers(version) >= numbers(oldest)
}

/// Whether [`php_version`] is this one or a later one.
pub fn php_is_at_least(oldest: &str) -> bool {
    is_at_least(php_version(), oldest)
}

/// Whether the PHP of this php-fpm or fpm has the extension.
pub fn has_extension(program: impl AsRef<OsStr>, name: &str) -> bool {
    process::run(process::command(program).arg("-m")).success().stdout.lines().any(|line| line == name)
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Ends the test, and says why past the harness's capture of output.
#[macro_export]
macro_rules! skip {
    ($reason:expr) => {{
        use std::io::Write;
        let line = format!("SKIPPED {}: {}\n", std::thread::current().name().unwrap_or(module_path!()), $reason);
        std::io::stderr().write_all(line.as_bytes()).unwrap();
        return;
    }};
}

/// Skips the test unless it runs as root.
#[macro_export]
macro_rules! needs_root {
    () => {
        if !$crate::is_root() {
            $crate::skip!("needs root");
        }
    };
}

/// Skips the test on an older PHP.
#[macro_export]
macro_rules! needs_php {
    ($oldest:literal) => {
        if !$crate::php_is_at_least($oldest) {
            $crate::skip!(concat!("needs PHP ", $oldest));
        }
    };
}

/// Skips the test unless the PHP of `$program` has the extension.
#[macro_export]
macro_rules! needs_extension {
    ($program:expr, $name:literal) => {
        if !$crate::has_extension($program, $name) {
            $crate::skip!(concat!("needs the extension ", $name));
        }
    };
}
