//! PHP's constants and php.ini, for the configuration. PHP is started only if it is asked.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsFd;

use super::launcher::Launcher;
use crate::config::{PhpBinary, PhpChoice, PhpNames};
use crate::protocol::{Lookup, ManagerOrder, ManagerReport, Purpose, ToManager, preload};
use crate::sys::{Context, memory, process};

const MAX_LAST_WORDS: u64 = 2048;

pub struct Lookups<'a> {
    launcher: &'a mut Launcher,
    /// `None` for the default.
    binary: Option<PhpBinary>,
    php: Option<Result<Php, String>>,
}

struct Php {
    pid: i32,
    channel: ToManager,
    /// It is shown only after a failure. Whatever else PHP says at its start, a manager will say again.
    output: File,
}

impl<'a> Lookups<'a> {
    pub(super) fn new(launcher: &'a mut Launcher, binary: Option<PhpBinary>) -> Self {
        Self { launcher, binary, php: None }
    }

    fn start(&mut self) -> Result<Php, String> {
        let binary = self.binary.clone().map_or_else(|| self.launcher.search.find(&PhpChoice::Default), Ok)?;
        let output = memory::anonymous_file("output").context(|| "cannot start PHP".into())?;
        let (pid, channel) = self.launcher.start(Some(&binary), Purpose::Lookups, Some(output.as_fd()))?;
        Ok(Php { pid, channel: channel.into_blocking(), output })
    }

    pub(super) fn ask(&mut self, lookup: Lookup) -> Option<String> {
        let php = self.php.take().unwrap_or_else(|| self.start());
        let mut found = None;
        self.php = Some(php.and_then(|php| {
            let _ = php.channel.send(&ManagerOrder::Look(lookup));
            let Ok(ManagerReport::Found(value)) = php.channel.receive() else { return Err(php.end()) };
            found = value;
            Ok(php)
        }));
        found
    }
}

impl Php {
    /// Waits for its exit, and says why that came, in case it was too early.
    fn end(mut self) -> String {
        drop(self.channel);
        if process::wait(self.pid).is_some_and(|status| status.success()) {
            return preload::LEFT_OUT.into();
        }
        let mut said = Vec::new();
        let _ = self.output.rewind().and_then(|()| self.output.take(MAX_LAST_WORDS).read_to_end(&mut said));
        format!("PHP failed to start: {}", String::from_utf8_lossy(&said).trim())
    }
}

impl PhpNames for Lookups<'_> {
    fn constant(&mut self, name: &str) -> Option<String> {
        self.ask(Lookup::Constant(name.into()))
    }

    fn ini_entry(&mut self, name: &str) -> Option<String> {
        self.ask(Lookup::IniEntry(name.into()))
    }

    fn failure(&self) -> Option<String> {
        self.php.as_ref()?.as_ref().err().cloned()
    }

    fn binary(&mut self, choice: &PhpChoice) -> Result<PhpBinary, String> {
        self.launcher.search.find(choice)
    }
}

impl Drop for Lookups<'_> {
    fn drop(&mut self) {
        if let Some(Ok(php)) = self.php.take() {
            php.end();
        }
    }
}
