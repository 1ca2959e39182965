//! The answers to `fpm status` and `fpm ping`.

use super::command::Answer;
use crate::status::{self, Overview, Phase, table};

pub fn status(overview: &Overview, as_json: bool) -> Answer {
    if as_json {
        return Answer::success(format!("{:#}\n", status::json(overview)));
    }
    let mut text = table::pools(overview);
    if overview.pools.iter().any(|pool| pool.active() > 0) {
        text += &format!("\n{}", table::requests(overview));
    }
    Answer::success(text)
}

pub fn ping(overview: &Overview) -> Answer {
    let complaint =
        |pool: &status::PoolSnapshot| Some(format!("pool {} is wedged: {}", pool.name, pool.wedged.as_ref()?));
    let wedged: Vec<_> = overview.pools.iter().filter_map(complaint).collect();
    match overview.phase {
        Phase::Starting => Answer::failure("fpm is starting"),
        Phase::Stopping => Answer::failure("fpm is stopping"),
        Phase::Serving if wedged.is_empty() => Answer::success("pong\n"),
        Phase::Serving => Answer::failure(wedged.join("\n")),
    }
}
