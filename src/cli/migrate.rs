//! `fpm migrate`: rewrites a php-fpm configuration as `fpm.toml` and `pool.d/`.

use std::path::Path;

use crate::config::{self, Message};

/// `prefix` is that of `--prefix`, which relative includes start from.
pub fn run(file: &Path, directory: &Path, prefix: Option<&Path>) -> Result<(), String> {
    let (layout, warnings) = config::transcribe(file, prefix)
        .map_err(|messages| format!("cannot migrate {}\n{}", file.display(), describe(&messages)))?;
    if !warnings.is_empty() {
        eprintln!("{}", describe(&warnings));
    }
    let main = layout.write(directory)?;
    println!("Wrote {} and its pool.d/. Comments were not carried over.", main.display());
    println!("Check it with: fpm -t -y {}", main.display());
    Ok(())
}

fn describe(messages: &[Message]) -> String {
    let lines = messages.iter().flat_map(|message| std::iter::once(&message.text).chain(&message.detail));
    lines.map(String::as_str).collect::<Vec<_>>().join("\n")
}
