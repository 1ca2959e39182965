//! The command line: php-fpm's flags, and our commands.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{ArgAction, CommandFactory, Parser, Subcommand, ValueHint};

const EXIT_USAGE: u8 = 64;

/// FastCGI process manager for PHP and other languages
///
/// Without a command, fpm reads its configuration and serves the pools in it, as php-fpm does.
#[derive(Clone, Debug, Default, PartialEq, Parser)]
#[command(help_template = "{usage-heading} {usage}\n\n{about}\n\n{all-args}")]
#[command(name = "fpm", disable_help_flag = true, disable_version_flag = true, args_override_self = true)]
#[command(arg = clap::Arg::new("help").short('h').short_alias('?').long("help").alias("usage").global(true)
    .action(ArgAction::HelpShort).display_order(1000).help("Show this help"))]
pub struct Args {
    /// Read this php.ini, or look for it in this directory
    #[arg(short = 'c', long, global = true, value_name = "PATH")]
    pub php_ini: Option<PathBuf>,

    /// Read no php.ini and no conf.d, except a file given with -c
    #[arg(short = 'n', long, global = true)]
    pub no_php_ini: bool,

    /// Set a php.ini entry; the value is 1 if none is given
    #[arg(short = 'd', long = "define", global = true, value_name = "NAME[=VALUE]")]
    pub defines: Vec<String>,

    /// Have PHP compile extended information for debuggers and profilers
    #[arg(short = 'e', long, global = true)]
    pub profile_info: bool,

    /// Show phpinfo() and exit
    #[arg(short = 'i', long, global = true)]
    pub info: bool,

    /// List PHP's modules and exit
    #[arg(short = 'm', long, global = true)]
    pub modules: bool,

    /// Show the version and exit
    #[arg(short = 'v', long, global = true)]
    pub version: bool,

    /// Read this configuration: TOML if its name ends in .toml, otherwise php-fpm's INI
    #[arg(short = 'y', long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub fpm_config: Option<PathBuf>,

    /// Start the configuration's relative paths from this directory
    #[arg(short = 'p', long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub prefix: Option<PathBuf>,

    /// Write the process id to this file, unless the configuration names one
    #[arg(short = 'g', long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub pid: Option<PathBuf>,

    /// Check the configuration and exit; given twice, list every setting too
    #[arg(short = 't', long, global = true, action = ArgAction::Count)]
    pub test: u8,

    /// Go into the background, whatever the configuration says
    #[arg(short = 'D', long = "daemonize", global = true, overrides_with = "foreground")]
    background: bool,

    /// Stay in the foreground, whatever the configuration says
    #[arg(short = 'F', long = "nodaemonize", global = true)]
    foreground: bool,

    /// In the foreground, log to stderr even if it is not a terminal
    #[arg(short = 'O', long, global = true)]
    pub force_stderr: bool,

    /// Let pools run as root
    #[arg(short = 'R', long = "allow-to-run-as-root", global = true)]
    pub allow_root: bool,

    /// Send the command to this control socket, without reading the configuration
    #[arg(long, global = true, value_name = "PATH", value_hint = ValueHint::FilePath)]
    pub control: Option<PathBuf>,

    /// Send the command to every master that runs this program
    #[arg(long, global = true, conflicts_with_all = ["control", "fpm_config"])]
    pub all: bool,

    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Clone, Debug, PartialEq, Subcommand)]
pub enum Command {
    /// Start in the background, and wait until the pools are ready
    Start,
    /// Finish the running and waiting requests, then stop
    Stop,
    /// Stop, then start with the same flags
    Restart,
    /// Read the configuration again and renew the workers, losing no request
    Reload {
        /// Renew only this pool
        pool: Option<String>,
        /// Renew only the pools whose settings, php.ini or PHP have changed
        #[arg(long, conflicts_with = "pool")]
        changed: bool,
    },
    /// Replace the running master with the installed program, losing no request
    Upgrade,
    /// Show the pools and their running requests
    Status {
        /// Show only this pool
        pool: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Exit with 0 if the pools can serve requests
    Ping {
        /// Check only this pool
        pool: Option<String>,
    },
    /// Print the PHP stack of every busy worker
    Trace {
        /// Trace only this pool
        pool: Option<String>,
    },
    /// List the PHP versions that this program can run, each with its php-fpm
    Engines,
    /// Rewrite a php-fpm configuration as fpm.toml and pool.d/
    Migrate {
        /// The main php-fpm file, such as php-fpm.conf
        #[arg(value_hint = ValueHint::FilePath)]
        file: PathBuf,
        /// Where to write; no file is overwritten
        #[arg(default_value = ".", value_name = "DIR", value_hint = ValueHint::DirPath)]
        directory: PathBuf,
    },
    /// Write a first configuration, and print the nginx block for it
    Init {
        /// Where to write; no file is overwritten
        #[arg(default_value = ".", value_name = "DIR", value_hint = ValueHint::DirPath)]
        directory: PathBuf,
    },
}

impl Args {
    /// The error is the code to exit with, after help or usage has been printed.
    pub fn from_process() -> Result<Self, u8> {
        Self::from_words(std::env::args_os()).map_err(|error| {
            if error.kind() == ErrorKind::DisplayHelp {
                let _ = write!(std::io::stdout(), "{}", error.render());
                return 0;
            }
            let _ = write!(std::io::stdout(), "{}", Self::command().render_help());
            let reason = error.render().to_string();
            let _ = write!(std::io::stderr(), "\n{}", reason.split("\nUsage:").next().unwrap_or_default());
            EXIT_USAGE
        })
    }

    /// The first word is the program's name.
    pub fn from_words(words: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self, clap::Error> {
        let mut words: Vec<OsString> = words.into_iter().map(|word| without_switch_value(word.into())).collect();
        // Where a flag stands both before and after a command, clap would keep only the later `-d` or `-t`.
        if let Some(position) = command_position(&words) {
            words[1..=position].rotate_right(1);
        }
        Self::try_parse_from(words)
    }

    /// What `-D` and `-F` ask for.
    pub fn daemonize(&self) -> Option<bool> {
        (self.background || self.foreground).then_some(self.background)
    }
}

/// php-fpm ignores a value on a switch, and units in the wild have `--nodaemonize=1`.
fn without_switch_value(word: OsString) -> OsString {
    let Some((long, _)) = word.to_str().and_then(|word| word.strip_prefix("--")?.split_once('=')) else { return word };
    let is_switch = |flag: &clap::Arg| flag.get_long() == Some(long) && !flag.get_action().takes_values();
    if Args::command().get_arguments().any(is_switch) { format!("--{long}").into() } else { word }
}

/// Finds the word that names a command, as opposed to a flag's value that is spelt like one.
fn command_position(words: &[OsString]) -> Option<usize> {
    (1..words.len()).find(|&position| {
        words[position].to_str().is_some_and(Command::has_subcommand)
            && Args::try_parse_from(&words[..position]).is_ok_and(|before| before.command.is_none())
    })
}
