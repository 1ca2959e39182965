//! `fpm init`: writes a first configuration, and prints the nginx block for it.

use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};

use crate::config::{Layout, toml_text};

const WEB_USERS: [&str; 6] = ["www-data", "nginx", "apache", "http", "www", "nobody"];

pub fn run(directory: &Path) -> Result<(), String> {
    let directory = std::path::absolute(directory).map_err(|error| format!("{}: {error}", directory.display()))?;
    let site = if Uid::effective().is_root() { Site::system()? } else { Site::private(&directory) };
    let main = site.layout().write(&directory)?;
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

    fn layout(&self) -> Layout {
        let [pid, log, socket] = [&self.pid, &self.log, &self.socket].map(|path| toml_text(&path.to_string_lossy()));
        let account = match self.user {
            Some(user) => format!("user = \"{user}\"\nlisten.owner = \"{user}\"\n"),
            None => "# The web server has to run as you or in your group to reach the socket.\n".into(),
        };
        let pool = format!("[pool.www]\n{account}listen.address = {socket}\npm.mode = \"auto\"\n");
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{self, NoPhp, Options};

    #[test]
    fn it_writes_a_pool_that_sizes_itself() {
        let directory = tempfile::tempdir().unwrap();
        let path = Site::private(directory.path()).layout().write(directory.path()).unwrap();
        let loaded = config::load(&Options { path, ..Options::default() }, &mut NoPhp);
        assert_eq!(loaded.messages, []);
        assert_eq!(loaded.config.unwrap().pools[0].pm.chosen_size(), None);
    }
}
