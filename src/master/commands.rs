//! The commands of the control socket. Each is one line of JSON, and so is its answer, whatever the builds.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::clients::Stage;
use super::policy::reloads::Scope;
use super::policy::shutdown::Event;
use super::{ClientId, Master, PoolId, Timer};
use crate::status::{self, Phase, table};

const TRACE_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
pub enum Command {
    Stop,
    Reload { pool: Option<String>, changed: bool },
    Upgrade,
    Status { pool: Option<String>, json: bool },
    Ping { pool: Option<String> },
    Trace { pool: Option<String> },
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub ok: bool,
    pub text: String,
}

impl Answer {
    pub fn success(text: &str) -> Self {
        Self { ok: true, text: text.into() }
    }

    pub fn failure(text: &str) -> Self {
        Self { ok: false, text: text.into() }
    }
}

impl Master {
    pub(super) fn obey(&mut self, client: ClientId, command: Command) {
        let outcome = match command {
            Command::Stop => {
                self.clients[client].stage = Stage::AwaitingStop;
                return self.stop(Event::Finish);
            }
            Command::Reload { pool, changed } => {
                return self
                    .await_reload(client, pool.map_or(if changed { Scope::Changed } else { Scope::All }, Scope::Pool));
            }
            Command::Upgrade => return self.await_reload(client, Scope::Upgrade),
            Command::Status { pool, json } => self.find_pool(pool).map(|pool| self.describe(pool, json)),
            Command::Ping { pool } => self.find_pool(pool).and_then(|pool| self.ping(pool)),
            Command::Trace { pool } => match self.find_pool(pool).map(|pool| self.trace(client, pool)) {
                Ok(true) => return,
                traced => traced.map(|_| "no worker is busy\n".into()),
            },
        };
        self.respond(client, &outcome.map_or_else(|reason| Answer::failure(&reason), |text| Answer::success(&text)));
    }

    fn await_reload(&mut self, client: ClientId, scope: Scope) {
        self.clients[client].stage = Stage::AwaitingReload;
        self.request_reload(scope, Some(client));
    }

    fn find_pool(&self, name: Option<String>) -> Result<Option<PoolId>, String> {
        name.map(|name| self.pools_by_name.get(&name).copied().ok_or(format!("there is no pool '{name}'"))).transpose()
    }

    fn describe(&self, pool: Option<PoolId>, json: bool) -> String {
        let overview = self.overview(pool, true);
        if json {
            return format!("{:#}\n", status::json(&overview));
        }
        let is_busy = overview.pools.iter().any(|pool| pool.active() > 0);
        table::pools(&overview) + &if is_busy { format!("\n{}", table::requests(&overview)) } else { String::new() }
    }

    fn ping(&self, pool: Option<PoolId>) -> Result<String, String> {
        let overview = self.overview(pool, false);
        let wedged = overview
            .pools
            .iter()
            .filter_map(|pool| Some(format!("pool {} is wedged: {}", pool.name, pool.wedged.as_ref()?)));
        match (overview.phase, wedged.collect::<Vec<_>>()) {
            (Phase::Starting, _) => Err("fpm is starting".into()),
            (Phase::Stopping, _) => Err("fpm is stopping".into()),
            (Phase::Serving, wedged) if wedged.is_empty() => Ok("pong\n".into()),
            (Phase::Serving, wedged) => Err(wedged.join("\n")),
        }
    }

    /// Asks every busy worker for its stack, and says whether there is one.
    fn trace(&mut self, client: ClientId, pool: Option<PoolId>) -> bool {
        let mut missing = 0;
        for worker in self
            .workers
            .values_mut()
            .filter(|worker| pool.is_none_or(|pool| worker.pool == pool) && worker.scoreboard.running().is_some())
        {
            worker.tracing.clients.push(client);
            worker.order_trace();
            missing += 1;
        }
        self.clients[client].stage = Stage::AwaitingTraces { missing, text: String::new() };
        self.timers.set(Timer::Client(client), self.now + TRACE_TIME);
        missing > 0
    }

    pub(super) fn add_trace(&mut self, client: ClientId, trace: String) {
        let Some(Stage::AwaitingTraces { missing, text }) =
            self.clients.get_mut(client).map(|client| &mut client.stage)
        else {
            return;
        };
        *text += &format!("{trace}\n");
        *missing -= 1;
        if *missing == 0 {
            let answer = Answer::success(text);
            self.respond(client, &answer);
        }
    }

    pub(super) fn answer_stop_clients(&mut self) {
        let waiting =
            self.clients.iter().filter(|(_, client)| matches!(client.stage, Stage::AwaitingStop)).map(|(id, _)| id);
        waiting.collect::<Vec<_>>().into_iter().for_each(|client| self.respond(client, &Answer::success("stopped\n")));
    }
}
