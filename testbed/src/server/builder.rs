//! Laying out a server's scratch folder, configuration and command line.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use super::Server;
use crate::{Address, Outcome, Scratch, free_port, is_root, oracle, process};

const DEFAULT_POOL: &str = "[www]\n{identity}\nlisten = {listen}\npm = static\npm.max_children = 2\n";

/// In configurations, scripts, files, flags, wrappers and variables, these are replaced:
///
/// | Placeholder | Value |
/// |---|---|
/// | `{dir}` | the scratch folder; `{dir}/tmp` is writable by everyone |
/// | `{config}` | the configuration file |
/// | `{root}` | the document root, `{dir}/www` |
/// | `{listen}` | where [`Server::get`] connects: `{dir}/www.sock`, or `127.0.0.1:{port}` after [`Self::tcp`] |
/// | `{port}` | a free loopback port |
/// | `{identity}` | as root, `user` and `group` lines for www-data that suit INI and TOML; otherwise nothing |
pub struct ServerBuilder {
    pub(super) binary: PathBuf,
    pub(super) scratch: Scratch,
    pub(super) address: Address,
    pub(super) port: u16,
    pub(super) config_name: String,
    pub(super) pools: String,
    /// `None` when `pools` is the whole file.
    pub(super) global: Option<String>,
    flags: Vec<String>,
    wrapper: Vec<String>,
    env: Vec<(String, String)>,
    foreground: bool,
    mechanism: Option<String>,
}

impl ServerBuilder {
    pub(super) fn new(binary: PathBuf) -> Self {
        let scratch = Scratch::default();
        scratch.mkdir("www");
        Self {
            binary,
            address: Address::Unix(scratch.path("www.sock")),
            scratch,
            port: free_port(),
            config_name: "fpm.conf".into(),
            pools: DEFAULT_POOL.into(),
            global: Some(String::new()),
            flags: Vec::new(),
            wrapper: Vec::new(),
            env: Vec::new(),
            foreground: true,
            mechanism: None,
        }
    }

    /// Appends lines to the pools. By default there is one, `[www]` in INI, with two static workers; a repeated
    /// directive beats the default.
    pub fn pool(mut self, lines: &str) -> Self {
        self.pools += &format!("{lines}\n");
        self
    }

    /// Adds lines to `[global]`, which otherwise has `pid` (`{dir}/fpm.pid`), `error_log` (`{dir}/error.log`) and, for a
    /// running fpm, the `events.mechanism` that `FPM_TEST_MECHANISM` names.
    pub fn global(mut self, lines: &str) -> Self {
        *self.global.as_mut().expect("a verbatim configuration has its own [global]") += &format!("{lines}\n");
        self
    }

    /// Replaces the default pool with INI sections.
    pub fn ini(self, pools: &str) -> Self {
        Self { pools: format!("{pools}\n"), ..self }
    }

    /// Replaces the default pool with TOML tables, in `fpm.toml`.
    pub fn toml(self, pools: &str) -> Self {
        Self { config_name: "fpm.toml".into(), ..self.ini(pools) }
    }

    /// Uses `text` as the whole configuration, in the file `name`.
    pub fn verbatim(self, name: &str, text: &str) -> Self {
        Self { config_name: name.into(), pools: text.into(), global: None, ..self }
    }

    /// Call this before adding a file that holds `{listen}`.
    pub fn tcp(self) -> Self {
        Self { address: Address::loopback(self.port), ..self }
    }

    /// Writes `<?php CODE` to a file below the document root.
    pub fn script(self, name: &str, code: &str) -> Self {
        self.file(&format!("www/{name}"), &format!("<?php {code}"))
    }

    /// Writes a file below the scratch folder.
    pub fn file(self, name: &str, text: &str) -> Self {
        self.scratch.write(name, self.expand(text));
        self
    }

    pub fn executable(self, name: &str, text: &str) -> Self {
        let builder = self.file(name, text);
        builder.scratch.chmod(name, 0o755);
        builder
    }

    /// Adds flags before `-F -y CONFIG`.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|&flag| flag.into()));
        self
    }

    /// Leaves out `-F`.
    pub fn daemonize(self) -> Self {
        Self { foreground: false, ..self }
    }

    /// Starts the server through a command such as `prlimit --nofile=64`.
    pub fn wrapper(self, words: &[&str]) -> Self {
        Self { wrapper: words.iter().map(|&word| word.into()).collect(), ..self }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    pub fn expand(&self, text: &str) -> String {
        let identity = if is_root() { "user = \"www-data\"\ngroup = \"www-data\"" } else { "" };
        let text = text.replace("{identity}", identity).replace("{listen}", &self.address.to_string());
        let text = text.replace("{port}", &self.port.to_string()).replace("{root}", "{dir}/www");
        self.scratch.expand(&text.replace("{config}", &format!("{{dir}}/{}", self.config_name)))
    }

    /// Starts the server and waits for it to log that it is ready.
    #[track_caller]
    pub fn start(self) -> Server {
        let server = self.spawn();
        server.wait_until_ready(0);
        server
    }

    /// Starts the server and waits for nothing.
    #[track_caller]
    pub fn spawn(mut self) -> Server {
        // php-fpm has a single path for requests, and cannot run `ondemand` pools on poll.
        self.mechanism = env::var("FPM_TEST_MECHANISM").ok().filter(|_| self.binary != oracle());
        self.write_config();
        Server::spawn(self)
    }

    /// Runs the binary to its end with just these arguments, in which `{config}` is the configuration's path.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.write_config();
        process::run(&mut self.command(&[], arguments.iter().copied()))
    }

    pub(super) fn write_config(&self) {
        let text = match &self.global {
            Some(lines) => {
                format!("[global]\n{}{lines}\n{}", default_globals(lines, self.mechanism.as_deref()), self.pools)
            }
            None => self.pools.clone(),
        };
        self.scratch.write(&self.config_name, self.expand(&text));
    }

    pub(super) fn start_command(&self) -> Command {
        let flags = self.flags.iter().map(String::as_str).chain(self.foreground.then_some("-F"));
        self.command(&self.wrapper, flags.chain(["-y", "{config}"]))
    }

    pub(super) fn command<'a>(&self, wrapper: &[String], arguments: impl Iterator<Item = &'a str>) -> Command {
        let mut words = wrapper.iter().map(|word| self.expand(word).into()).chain([self.binary.clone()]);
        let mut command = process::command(words.next().unwrap());
        command.args(words).args(arguments.map(|argument| self.expand(argument))).current_dir(self.scratch.dir());
        command.envs(self.env.iter().map(|(name, value)| (name, self.expand(value))));
        command
    }
}

/// Leaves out what the test sets itself, since TOML allows no repeats.
fn default_globals(own_lines: &str, mechanism: Option<&str>) -> String {
    let is_set = |name| own_lines.lines().any(|line| line.split('=').next().map(str::trim) == Some(name));
    [("pid", Some("{dir}/fpm.pid")), ("error_log", Some("{dir}/error.log")), ("events.mechanism", mechanism)]
        .into_iter()
        .filter(|(name, _)| !is_set(name))
        .filter_map(|(name, value)| Some(format!("{name} = \"{}\"\n", value?)))
        .collect()
}
