//! Many customers on one master. `make test-vm` covers the limits, which need a delegated cgroup.

mod access;
mod broken;
mod tenants;

use serde_json::Value;
use testbed::{Reply, Server, http};

use crate::site::Site;

fn ask(server: &Server, pool: &str, target: &str) -> Reply {
    server.connect_to(pool).request(&server.request(target))
}

fn monitor(server: &Server, target: &str) -> Reply {
    http::Client::new(server.port()).get(target)
}

fn names_in(pools: &Value) -> Vec<&str> {
    pools.as_array().unwrap().iter().map(|pool| pool["name"].as_str().unwrap()).collect()
}
