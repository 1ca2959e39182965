//! The command line with which `fpm restart` starts the new master.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::args::Args;
use crate::master::Origin;

/// Adds the running master's flags to ours, ahead of them so that ours win.
pub fn arguments(ours: &[OsString], master: &Origin, program: &Path) -> Vec<OsString> {
    let Ok(theirs) = Args::from_words(&master.arguments) else { return ours.into() };
    let absolute = |path: Option<PathBuf>| path.map(|path| master.directory.join(path));
    let paths = [
        ("-y", Some(master.configuration.clone())),
        ("-c", absolute(theirs.php_ini)),
        ("-p", absolute(theirs.prefix)),
        ("-g", absolute(theirs.pid)),
    ];
    let switches = [("-n", theirs.no_php_ini), ("-e", theirs.profile_info), ("-R", theirs.allow_root)];

    let mut words = vec![name(master, program).unwrap_or_else(|| ours[0].clone())];
    words.extend(paths.into_iter().filter_map(|(flag, path)| Some([flag.into(), path?.into()])).flatten());
    words.extend(switches.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag.into()));
    // Leaving out those that are given again keeps restarts from piling them up.
    let repeated = Args::from_words(ours).map(|args| args.defines).unwrap_or_default();
    let defines = theirs.defines.into_iter().filter(|define| !repeated.contains(define));
    words.extend(defines.map(|define| format!("--define={define}").into()));
    words.extend_from_slice(&ours[1..]);
    words
}

/// It sets the process titles and the default PHP. One that is a path also names the program for upgrades.
fn name(master: &Origin, program: &Path) -> Option<OsString> {
    let name = Path::new(master.arguments.first()?);
    if name.components().count() == 1 {
        return Some(name.into());
    }
    let path = master.directory.join(name);
    (path.canonicalize().ok()? == program).then(|| path.into())
}
