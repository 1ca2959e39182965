//! The tokens that show requests' paths and scripts, where tenants can reach the monitor too.

use std::net::Ipv4Addr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

use crate::config::Address;

/// A master's secret. Each pool's token follows from it, and so does that for all.
pub struct Key([u8; 32]);

impl Key {
    pub fn random() -> Self {
        let mut bytes = [0; _];
        getrandom::fill(&mut bytes).expect("the kernel gives random bytes");
        Self(bytes)
    }

    fn token(&self, pool: Option<&str>) -> String {
        let digest = Sha256::new().chain_update(self.0).chain_update(pool.unwrap_or_default()).finalize();
        BASE64_URL_SAFE_NO_PAD.encode(&digest[..18])
    }

    pub fn opens(&self, pool: Option<&str>, token: &str) -> bool {
        // The time that it takes to compare digests says nothing of the token.
        let offered = Sha256::digest(token);
        [None, pool].into_iter().any(|pool| Sha256::digest(self.token(pool)) == offered)
    }

    /// To the live page.
    pub fn link(&self, monitor: &Address, pool: Option<&str>) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(pool.map(|name| ("pool", name))).append_pair("token", &self.token(pool));
        let host = match monitor {
            Address::Tcp(address) if address.ip().is_unspecified() => {
                format!("{}:{}", Ipv4Addr::LOCALHOST, address.port())
            }
            Address::Tcp(address) => address.to_string(),
            _ => "localhost".into(),
        };
        format!("http://{host}/?{}", query.finish())
    }
}
