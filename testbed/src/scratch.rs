//! A temporary folder that pools of any user can use.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// Removed when dropped. Its folder `tmp` is writable by everyone.
pub struct Scratch(TempDir);

impl Default for Scratch {
    fn default() -> Self {
        let scratch = Self(tempfile::Builder::new().prefix("fpm-").tempdir_in("/tmp").unwrap());
        fs::create_dir(scratch.path("tmp")).unwrap();
        scratch.chmod("", 0o755);
        scratch.chmod("tmp", 0o777);
        scratch
    }
}

impl Scratch {
    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// Writes a file that everyone can read, with its folders.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        self.mkdir(Path::new(name).parent().unwrap().to_str().unwrap());
        fs::write(&path, content).unwrap();
        self.chmod(name, 0o644);
        path
    }

    pub fn mkdir(&self, name: &str) {
        let mut path = self.dir().to_owned();
        for part in Path::new(name) {
            path.push(part);
            if fs::create_dir(&path).is_ok() {
                fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
            }
        }
    }

    pub fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).unwrap();
    }

    /// The file's text, which is empty while the file does not exist.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Replaces `{dir}` with this folder.
    pub fn expand(&self, text: &str) -> String {
        text.replace("{dir}", self.dir().to_str().unwrap())
    }
}
