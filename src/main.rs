//! `fpm`: the master, the command line, and the managers of pools that run no PHP.

fn main() -> std::process::ExitCode {
    fpm::cli::main().into()
}
