//! Which pools a command or a page is about, as far as its caller has a say in them.

use crate::config::Config;
use crate::master::fleet::Pools;
use crate::master::ids::PoolId;
use crate::status::BrokenPool;

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    /// Root, the master's user, or whoever reaches the monitor.
    Operator,
    /// One of `control.users`, by its id.
    Guest(u32),
}

#[derive(Default)]
pub struct Selection {
    pub pools: Vec<PoolId>,
    pub broken: Vec<BrokenPool>,
    /// The name, if it is just one pool.
    pub only: Option<String>,
}

impl Selection {
    pub fn all(pools: &Pools, config: &Config) -> Self {
        let broken = config.flaws.iter().map(|flaw| BrokenPool {
            is_serving: flaw.subject.pool.as_ref().is_some_and(|name| pools.named(name).is_some()),
            flaw: flaw.clone(),
        });
        Self { pools: pools.listed().into(), broken: broken.collect(), only: None }
    }

    pub fn new(name: Option<&str>, caller: Caller, pools: &Pools, config: &Config) -> Result<Self, String> {
        let mut selection = Self::all(pools, config);
        if let Some(name) = name {
            selection.pools = pools.named(name).into_iter().collect();
            selection.broken.retain(|pool| pool.flaw.subject.is_pool(name));
            selection.only = Some(name.into());
        }
        let Caller::Guest(user) = caller else {
            let unknown = name.filter(|_| selection.pools.is_empty() && selection.broken.is_empty());
            return unknown.map_or(Ok(selection), |name| Err(format!("there is no pool '{name}'")));
        };
        let configs = selection.pools.iter().filter_map(|&id| Some((id, pools.get(id)?.config())));
        let own: Vec<_> = configs.filter(|(_, pool)| pool.control_users.contains(&user)).collect();
        let only = match own[..] {
            [] => return Err(format!("control.users gives you no say in pool '{}'", name.unwrap_or_default())),
            [(_, pool)] => Some(pool.name.clone()),
            _ => None,
        };
        Ok(Self { pools: own.iter().map(|(id, _)| *id).collect(), broken: Vec::new(), only })
    }
}
