//! `fpm init`: writes a first configuration that fits this machine, and prints the nginx block for it.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};

use crate::config::{Layout, toml_text};

const MIB: u64 = 1 << 20;
/// What a worker of a typical framework grows to.
const WORKER_MEMORY: u64 = 64 * MIB;
/// Past this, more workers only wait for a processor.
const WORKERS_PER_CPU: u64 = 32;
const WEB_USERS: [&str; 6] = ["www-data", "nginx", "apache", "http", "www", "nobody"];

pub fn run(directory: &Path) -> Result<(), String> {
    let directory = std::path::absolute(directory).map_err(|error| format!("{}: {error}", directory.display()))?;
    let site = if Uid::effective().is_root() { Site::system()? } else { Site::private(&directory) };
    let memory = machine_memory().ok_or("cannot tell how much memory this machine has")?;
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let memory = cgroup_limit(Path::new("/sys/fs/cgroup"), &membership).map_or(memory, |limit| limit.min(memory));
    let cpus = std::thread::available_parallelism().map_or(1, |count| count.get() as u64);

    let main = site.layout(memory, cpus).write(&directory)?;
    eprintln!("Wrote {0} and its pool.d/. Start it with: fpm -y {0}\nFor nginx:\n", main.display());
    print!("{}", site.nginx_block());
    Ok(())
}

/// Where things go. Every directory in it exists already.
struct Site {
    pid: PathBuf,
    log: PathBuf,
    socket: PathBuf,
    user: Option<&'static str>,
}

impl Site {
    fn system() -> Result<Self, String> {
        let user = WEB_USERS.into_iter().find(|name| matches!(User::from_name(name), Ok(Some(_))));
        let user = user.ok_or_else(|| format!("none of the users {} exists to run PHP as", WEB_USERS.join(", ")))?;
        let run = Path::new(if cfg!(target_os = "linux") { "/run" } else { "/var/run" });
        Ok(Self {
            pid: run.join("fpm.pid"),
            log: "/var/log/fpm.log".into(),
            socket: run.join("fpm-www.sock"),
            user: Some(user),
        })
    }

    fn private(directory: &Path) -> Self {
        let [pid, log, socket] = ["fpm.pid", "fpm.log", "www.sock"].map(|name| directory.join(name));
        Self { pid, log, socket, user: None }
    }

    fn layout(&self, memory: u64, cpus: u64) -> Layout {
        let [pid, log, socket] = [&self.pid, &self.log, &self.socket].map(|path| toml_text(&path.to_string_lossy()));
        let account = match self.user {
            Some(user) => format!("user = \"{user}\"\nlisten.owner = \"{user}\"\n"),
            None => "# The web server has to run as you or in your group to reach the socket.\n".into(),
        };
        let workers = (memory / 4 * 3 / WORKER_MEMORY).clamp(2, cpus * WORKERS_PER_CPU);
        let min_spare = cpus.min(workers / 2);
        let max_spare = (workers / 4).max(min_spare * 2);
        let (memory, each) = (memory / MIB, WORKER_MEMORY / MIB);
        let pool = format!(
            "[pool.www]\n\
             {account}\
             listen.address = {socket}\n\n\
             # Three quarters of {memory} MiB at {each} MiB a worker, and at most {WORKERS_PER_CPU} a processor.\n\
             pm.mode = \"dynamic\"\n\
             pm.max_children = {workers}\n\
             pm.start_servers = {min_spare}\n\
             pm.min_spare_servers = {min_spare}\n\
             pm.max_spare_servers = {max_spare}\n"
        );
        Layout { global: format!("[global]\npid = {pid}\nerror_log = {log}\n"), pools: vec![("www".into(), pool)] }
    }

    fn nginx_block(&self) -> String {
        let socket = self.socket.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
        format!(
            r#"upstream fpm {{
    server "unix:{socket}";
    keepalive 32;
}}

server {{
    listen 80;
    root /var/www/html;
    index index.php index.html;

    location / {{
        try_files $uri $uri/ /index.php$is_args$args;
    }}

    location ~ \.php$ {{
        try_files $uri =404;
        include fastcgi_params;
        fastcgi_param SCRIPT_FILENAME $document_root$fastcgi_script_name;
        fastcgi_keep_conn on;
        fastcgi_pass fpm;
    }}
}}
"#
        )
    }
}

#[cfg(target_os = "linux")]
fn machine_memory() -> Option<u64> {
    nix::sys::sysinfo::sysinfo().ok().map(|info| info.ram_total())
}

#[cfg(not(target_os = "linux"))]
fn machine_memory() -> Option<u64> {
    let name = if cfg!(target_vendor = "apple") { "hw.memsize" } else { "hw.physmem" };
    let output = std::process::Command::new("sysctl").args(["-n", name]).output().ok()?;
    String::from_utf8_lossy(&output.stdout).trim().parse().ok()
}

/// The tightest memory limit on our cgroup or one above it, in either version of the hierarchy.
fn cgroup_limit(mount: &Path, membership: &str) -> Option<u64> {
    let limit_files = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        Some(Path::new(group).ancestors().map(move |group| root.join(group).join(file)))
    });
    limit_files.flatten().filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{self, NoPhp, Options};

    fn workers(memory: u64, cpus: u64) -> usize {
        let directory = tempfile::tempdir().unwrap();
        let path = Site::private(directory.path()).layout(memory, cpus).write(directory.path()).unwrap();
        let loaded = config::load(&Options { path, ..Options::default() }, &mut NoPhp);
        assert_eq!(loaded.messages, []);
        loaded.config.unwrap().pools[0].pm.max_children
    }

    #[test]
    fn the_pool_fits_memory_and_processors() {
        assert_eq!(workers(64 * MIB, 8), 2);
        assert_eq!(workers(256 * MIB, 1), 3);
        assert_eq!(workers(2048 * MIB, 2), 24);
        assert_eq!(workers(1024 * MIB, 64), 12);
        assert_eq!(workers(1 << 40, 4), 128);
    }

    #[test]
    fn the_tightest_cgroup_above_us_counts() {
        let mount = tempfile::tempdir().unwrap();
        let limits = [("a/b/memory.max", "max"), ("a/memory.max", "500"), ("memory/memory.limit_in_bytes", "300")];
        for (file, limit) in limits {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{limit}\n")).unwrap();
        }
        assert_eq!(cgroup_limit(mount.path(), "0::/a/b\n"), Some(500));
        assert_eq!(cgroup_limit(mount.path(), "5:cpu:/a\n4:memory:/container\n"), Some(300));
        assert_eq!(cgroup_limit(mount.path(), "0::/\n"), None);
    }
}
