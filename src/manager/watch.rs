//! Notices when the files of `worker.watch` change. It runs as the tenant, so the master never walks a tenant's tree.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use walkdir::WalkDir;

use crate::sys::time::Moment;

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// A large tree is looked at less often, so that watching takes at most a twentieth of a core.
const PAUSE_PER_LOOK: u32 = 20;
/// A tree may be deeper than the pool has descriptors.
const OPEN_DIRECTORIES: usize = 8;

pub struct Watch {
    patterns: Vec<String>,
    digest: u64,
    next_look: Moment,
}

impl Watch {
    pub fn new(patterns: &[String], chroot: Option<&Path>) -> Self {
        let inside = |pattern: &String| match chroot.and_then(|root| Path::new(pattern).strip_prefix(root).ok()) {
            Some(rest) => format!("/{}", rest.display()),
            None => pattern.clone(),
        };
        let mut watch =
            Self { patterns: patterns.iter().map(inside).collect(), digest: 0, next_look: Moment::default() };
        watch.has_changed();
        watch
    }

    pub fn time_to_next_look(&self) -> Option<Duration> {
        (!self.patterns.is_empty()).then(|| self.next_look - Moment::now())
    }

    pub fn has_changed(&mut self) -> bool {
        let started = Moment::now();
        if self.patterns.is_empty() || started < self.next_look {
            return false;
        }
        let mut hasher = DefaultHasher::new();
        // To `glob`, a last `**` stands for directories alone.
        let matches = self.patterns.iter().flat_map(|pattern| glob::glob(pattern.trim_end_matches("/**")));
        matches.flatten().flatten().for_each(|path| digest(&path, &mut hasher));
        let now = Moment::now();
        self.next_look = now + SHORTEST_PAUSE.max((now - started) * PAUSE_PER_LOOK);
        std::mem::replace(&mut self.digest, hasher.finish()) != self.digest
    }
}

/// A directory stands for the files below it. Hidden ones, such as `.git` and editors' swap files, do not count.
fn digest(path: &Path, hasher: &mut DefaultHasher) {
    let entries = WalkDir::new(path).max_open(OPEN_DIRECTORIES).sort_by_file_name().into_iter();
    let shown = entries.filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_bytes().starts_with(b"."));
    for entry in shown.flatten() {
        if let Some(file) = entry.path().metadata().ok().filter(|file| !file.is_dir()) {
            (entry.path(), file.ino(), file.size(), file.ctime(), file.ctime_nsec()).hash(hasher);
        }
    }
}
