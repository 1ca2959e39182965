//! The files that a pool's workers have put into opcache, from which the next generation fills its own.
//!
//! A journal is a file in memory with a line of JSON for each [`Batch`]. The master holds it and never reads it. It
//! passes to other builds at an upgrade, so a reader skips whatever it does not understand.

use std::collections::HashSet;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use serde::{Deserialize, Serialize};

use crate::sys::memory;

/// A journal that has grown to this starts again.
const MAX_BYTES: u64 = 16 << 20;
/// More than opcache holds by default. It bounds a worker's memory where scripts make files without end.
const MAX_REMEMBERED: usize = 100_000;

/// What one request compiled.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// How often the cache had been emptied.
    pub restarts: u64,
    /// Whether these come from an earlier journal, so that no request may have wanted them since.
    pub is_carried: bool,
    /// The request's script as it was named, and where its links led.
    pub script: PathBuf,
    pub real_script: PathBuf,
    /// With the script, these two decide which `.user.ini` files and sections of php.ini apply.
    pub document_root: Option<String>,
    pub server_name: Option<String>,
    /// Each with a digest of the settings that shaped its code.
    pub files: Vec<(PathBuf, u64)>,
}

impl Batch {
    /// Moves the files along with the script, if a link on the way to that now leads to `real_script`.
    pub fn follow(&mut self, real_script: PathBuf) {
        let (mut old, mut new) = (self.real_script.as_path(), real_script.as_path());
        while let (Some(old_parent), Some(new_parent)) = (old.parent(), new.parent())
            && old.file_name() == new.file_name()
        {
            (old, new) = (old_parent, new_parent);
        }
        for (file, _) in &mut self.files {
            if let Ok(rest) = file.strip_prefix(old) {
                *file = new.iter().chain(rest).collect();
            }
        }
        self.real_script = real_script;
    }
}

pub fn create() -> io::Result<OwnedFd> {
    let file = memory::anonymous_file("journal")?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
    Ok(file.into())
}

pub fn is_empty(journal: impl AsFd) -> bool {
    !nix::sys::stat::fstat(journal).is_ok_and(|status| status.st_size > 0)
}

/// What has been compiled since the cache was last emptied. What requests asked for comes first.
pub fn read(journal: &File) -> Vec<Batch> {
    let mut bytes = vec![0; journal.metadata().map_or(0, |file| file.len().min(2 * MAX_BYTES)) as usize];
    let length = journal.read_at(&mut bytes, 0).unwrap_or(0);
    let lines = bytes[..length].split(|&byte| byte == b'\n');
    let mut batches: Vec<Batch> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
    let restarts = batches.last().map(|batch| batch.restarts);
    batches.retain(|batch| Some(batch.restarts) == restarts);
    batches.sort_by_key(|batch| batch.is_carried);
    batches
}

/// A worker's end.
pub struct Writer {
    journal: File,
    compiled: Vec<(PathBuf, u64)>,
    /// What opcache does not keep, such as a file on its blacklist, is compiled for every request.
    written: HashSet<u64>,
    restarts: u64,
}

impl Writer {
    pub fn new(journal: OwnedFd) -> Self {
        Self { journal: journal.into(), compiled: Vec::new(), written: HashSet::new(), restarts: 0 }
    }

    pub fn note(&mut self, file: &Path, settings: u64) {
        if file.is_absolute() && file.to_str().is_some() && self.compiled.len() < MAX_REMEMBERED {
            self.compiled.push((file.into(), settings));
        }
    }

    pub fn forget_notes(&mut self) {
        self.compiled.clear();
    }

    /// Writes the files that have been noted and are news. Only then is `describe` asked for the rest of their batch.
    pub fn write(&mut self, restarts: u64, describe: impl FnOnce() -> Option<Batch>) {
        if std::mem::replace(&mut self.restarts, restarts) != restarts || self.written.len() >= MAX_REMEMBERED {
            self.written.clear();
        }
        let mut files = std::mem::take(&mut self.compiled);
        files.retain(|(file, _)| self.written.insert(self.written.hasher().hash_one(file)));
        let Some(batch) = (!files.is_empty()).then(describe).flatten() else { return };
        let Ok(mut line) = serde_json::to_vec(&Batch { restarts, files, ..batch }) else { return };
        line.push(b'\n');
        if self.journal.metadata().is_ok_and(|file| file.len() > MAX_BYTES) {
            let _ = self.journal.set_len(0);
        }
        // One call, so that the lines of several workers cannot mix.
        let _ = self.journal.write(&line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(batches: &[Batch]) -> Vec<&str> {
        batches.iter().flat_map(|batch| &batch.files).map(|(file, _)| file.to_str().unwrap()).collect()
    }

    #[test]
    fn a_journal_lists_the_present_caches_files_once_and_the_carried_ones_last() {
        let journal = File::from(create().unwrap());
        let mut writer = Writer::new(journal.try_clone().unwrap().into());
        for (restarts, is_carried, files) in
            [(0, false, "/gone /a"), (1, true, "/old"), (1, false, "/a phar://b"), (1, false, "/a")]
        {
            files.split(' ').for_each(|file| writer.note(file.as_ref(), 0));
            writer.write(restarts, || Some(Batch { is_carried, ..Batch::default() }));
            (&journal).write_all(b"{\"from\": \"a later build\"}\n").unwrap();
        }
        assert_eq!(names(&read(&journal)), ["/a", "/old"]);
    }

    #[test]
    fn files_follow_the_scripts_link_and_others_stay() {
        let follow = |old: &str, new: &str, files: &[&str]| {
            let files = files.iter().map(|file| (file.into(), 0)).collect();
            let mut batch = Batch { real_script: old.into(), files, ..Batch::default() };
            batch.follow(new.into());
            names(&[batch]).join(" ")
        };
        let files = ["/srv/1/public/index.php", "/srv/1/vendor/a.php", "/srv/10/b.php", "/usr/c.php"];
        assert_eq!(follow(files[0], files[0], &files), files.join(" "));
        let moved = "/srv/2/public/index.php /srv/2/vendor/a.php /srv/10/b.php /usr/c.php";
        assert_eq!(follow(files[0], "/srv/2/public/index.php", &files), moved);
        assert_eq!(follow("/srv/v1.php", "/srv/v2.php", &["/srv/v1.php", "/srv/a.php"]), "/srv/v2.php /srv/a.php");
    }
}
