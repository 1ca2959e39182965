//! `fpm migrate`: rewrites a php-fpm configuration as `fpm.toml` and `pool.d/`.

use std::path::Path;

use crate::config::{self, Message, Options, PhpVersion};

/// `php` is the version that the file's place implies, where the new file would get another.
pub fn run(options: &Options, php: Option<PhpVersion>, directory: &Path) -> Result<(), String> {
    let (layout, warnings) = config::transcribe(options, php)
        .map_err(|messages| format!("cannot migrate {}\n{}", options.path.display(), describe(&messages)))?;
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
