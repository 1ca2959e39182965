//! Puts a process under the limits, user, directory and environment that the configuration gives it.

use std::path::Path;

use crate::config::{Confinement, Limits};
use crate::sys::{Context, confine, environment, fd};

/// Gives up the master's rights, in php-fpm's order.
pub fn confine(confinement: &Confinement) -> Result<(), String> {
    let Confinement { identity, chroot, limits, priority, dumpable, apparmor_hat } = confinement;
    let cannot_change_hat =
        || format!("failed to change to AppArmor hat {}", apparmor_hat.as_deref().unwrap_or_default());
    let hat = apparmor_hat.as_deref().map(confine::Hat::prepare).transpose().context(cannot_change_hat)?;
    if let Err(warning) = set_limits(*limits) {
        eprintln!("{warning}");
    }
    if let Some(root) = chroot {
        let entered = std::os::unix::fs::chroot(root).and_then(|()| std::env::set_current_dir("/"));
        entered.context(|| format!("failed to chroot({})", root.display()))?;
    }
    priority.map(confine::set_priority).transpose().context(|| "Unable to set priority for this new process".into())?;
    if let Some(identity) = identity {
        confine::set_identity(identity.uid, identity.gid, &identity.groups)
            .context(|| format!("failed to become uid {} and gid {}", identity.uid, identity.gid))?;
    }
    if *dumpable {
        confine::allow_core_dumps().context(|| "failed to prctl(PR_SET_DUMPABLE)".into())?;
    }
    hat.map_or(Ok(()), confine::Hat::put_on).context(cannot_change_hat)
}

/// Sets both the soft and the hard limits. It tries all, and reports the first failure.
pub fn set_limits(limits: Limits) -> Result<(), String> {
    let complaint =
        |name| format!("failed to set {name} for this pool. Please check your system limits or decrease {name}");
    let files = limits.files.map_or(Ok(()), |files| fd::set_limits(files, files)).context(|| complaint("rlimit_files"));
    files.and(limits.core.map_or(Ok(()), confine::set_core_limit).context(|| complaint("rlimit_core")))
}

/// Enters a pool's directory and environment.
pub fn settle(directory: Option<&Path>, clear_env: bool, env: &[(String, String)]) -> Result<(), String> {
    if let Some(directory) = directory {
        std::env::set_current_dir(directory).context(|| format!("failed to chdir({})", directory.display()))?;
    }
    if clear_env {
        environment::clear();
    }
    env.iter().for_each(|(name, value)| environment::set(name, value));
    Ok(())
}
