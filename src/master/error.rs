//! Why a start or a reload has failed.

use crate::config::Level;
use crate::log::Logs;
use crate::sys::process;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The configuration is wrong, or what it names cannot be had.
    #[error("{0}")]
    Setup(String),
    /// A manager or a worker could not start.
    #[error("{0}")]
    Php(String),
}

impl StartError {
    pub fn log(&self, logs: &mut Logs) {
        for line in self.to_string().lines() {
            logs.say(Level::Error, line);
        }
    }

    /// Logs it as the end of a start, and gives the exit code. Both are php-fpm's.
    pub fn give_up(&self, logs: &mut Logs) -> u8 {
        self.log(logs);
        logs.say(Level::Error, "FPM initialization failed");
        logs.finish();
        match self {
            Self::Setup(_) => 78,
            Self::Php(_) => process::FAILED,
        }
    }
}
