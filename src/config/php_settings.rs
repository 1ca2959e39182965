//! Which of a pool's PHP settings its manager has to know, because a worker cannot apply them alone.

use super::PhpSetting;

/// Opcache reads these anew for each request.
const READ_PER_REQUEST: [&str; 6] = [
    "opcache.validate_timestamps",
    "opcache.revalidate_freq",
    "opcache.revalidate_path",
    "opcache.file_update_protection",
    "opcache.consistency_checks",
    "opcache.dups_fix",
];

const NAMING_FILES: [&str; 7] = [
    "opcache.preload",
    "opcache.file_cache",
    "opcache.lockfile_path",
    "opcache.blacklist_filename",
    "opcache.error_log",
    "apc.mmap_file_mask",
    "apc.preload_path",
];

impl PhpSetting {
    pub fn is_read_at_start(&self) -> bool {
        (self.name.starts_with("opcache.") || self.name.starts_with("apc.")) && !READ_PER_REQUEST.contains(&&*self.name)
    }

    /// Whether PHP opens a file by it while it starts, which it must then not do as root.
    pub fn names_file_for_start(&self) -> bool {
        NAMING_FILES.contains(&&*self.name)
    }

    /// Whether it changes which functions and classes exist. Cached code that calls a missing function crashes PHP.
    pub fn shapes_code(name: &str) -> bool {
        ["extension", "disable_functions", "disable_classes"].contains(&name)
    }

    /// Whether pools that differ in it need caches of their own.
    pub fn divides_tenants(&self) -> bool {
        self.is_read_at_start() || Self::shapes_code(&self.name)
    }
}
