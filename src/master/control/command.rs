//! The commands of the control socket. Each is one line of JSON, and so is its answer, whatever the builds.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
pub enum Command {
    Stop,
    Reload {
        pool: Option<String>,
        changed: bool,
    },
    Upgrade,
    Status {
        pool: Option<String>,
        json: bool,
    },
    Ping {
        pool: Option<String>,
    },
    Trace {
        pool: Option<String>,
    },
    /// The answer's text is an [`Origin`] as JSON.
    Origin,
}

/// How a master was started.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub configuration: PathBuf,
    pub directory: PathBuf,
    pub arguments: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub ok: bool,
    pub text: String,
}

impl Answer {
    pub fn success(text: impl Into<String>) -> Self {
        Self { ok: true, text: text.into() }
    }

    pub fn failure(text: impl Into<String>) -> Self {
        Self { ok: false, text: text.into() }
    }
}
