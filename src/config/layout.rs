//! Writes a new configuration as `fpm.toml` and one file a pool in `pool.d/`.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// A pool's environment often holds passwords.
const FILE_MODE: u32 = 0o640;

pub struct Layout {
    /// The `[global]` table.
    pub global: String,
    /// Each pool's name and table.
    pub pools: Vec<(String, String)>,
}

impl Layout {
    /// Writes every file or none, overwrites nothing, and returns the main file's path.
    pub fn write(self, directory: &Path) -> Result<PathBuf, String> {
        let (main, pool_directory) = (directory.join("fpm.toml"), directory.join("pool.d"));
        let mut present = pool_directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let in_the_way = main.symlink_metadata().is_ok().then(|| main.clone());
        if let Some(path) = in_the_way.or_else(|| present.find(|path| super::read::is_toml(path))) {
            return Err(format!("{} exists already, so nothing was written; name another directory", path.display()));
        }
        fs::create_dir_all(&pool_directory)
            .map_err(|error| format!("cannot create {}: {error}", pool_directory.display()))?;

        let pool_paths = file_names(&self.pools).into_iter().map(|name| pool_directory.join(name));
        let pool_files = pool_paths.zip(self.pools.into_iter().map(|(_, table)| table));
        let main_file = (main.clone(), format!("include = [\"pool.d/*.toml\"]\n\n{}", self.global));
        let mut created = Vec::new();
        for (path, text) in pool_files.chain([main_file]) {
            if let Err(error) = create(&path, &text, &mut created) {
                created.iter().for_each(|path| drop(fs::remove_file(path)));
                return Err(format!("cannot write {}: {error}", path.display()));
            }
        }
        Ok(main)
    }
}

fn create(path: &Path, text: &str, created: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(FILE_MODE).open(path)?;
    created.push(path.into());
    file.write_all(text.as_bytes())
}

/// Files are included in sorted order, so they are numbered if their names alone would not keep the pools' order.
fn file_names(pools: &[(String, String)]) -> Vec<String> {
    let file_name = |name: &str| {
        let stem = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_");
        format!("{:.200}.toml", stem.trim_start_matches('.').to_ascii_lowercase())
    };
    let names: Vec<_> = pools.iter().map(|(name, _)| file_name(name)).collect();
    if names.is_sorted_by(|a, b| a < b) && !names.iter().any(|name| name.starts_with('.')) {
        return names;
    }
    let width = names.len().to_string().len();
    names.iter().zip(1..).map(|(name, number)| format!("{number:0width$}-{name}")).collect()
}

/// Text as a TOML string in which nothing is taken for a variable.
pub fn toml_text(text: &str) -> String {
    toml::Value::from(text.replace("${", "$${")).to_string()
}
