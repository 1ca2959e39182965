//! The templates, each of which lasts as long as one of its tenants does.

use std::collections::HashMap;

use slotmap::SlotMap;

use crate::config::PhpBinary;
use crate::master::ctx::Ctx;
use crate::master::ids::TemplateId;
use crate::master::tenant::{Template, Tenant};

/// For a spare manager. With fewer, it would take too much of the memory that their sleep saves.
const FEWEST_SLEEPERS: usize = 3;

#[derive(Default)]
pub struct Templates(SlotMap<TemplateId, Template>);

impl Templates {
    pub fn get(&self, id: TemplateId) -> Option<&Template> {
        self.0.get(id)
    }

    pub fn get_mut(&mut self, id: TemplateId) -> Option<&mut Template> {
        self.0.get_mut(id)
    }

    /// Its process starts when a manager is first wanted.
    pub fn add(&mut self, binary: Option<&PhpBinary>, ctx: &mut Ctx) -> Result<TemplateId, String> {
        let program = binary.map(|binary| ctx.host.hold_php(binary)).transpose()?;
        Ok(self.0.insert_with_key(|id| Template::new(id, binary.cloned(), program)))
    }

    /// One that holds just what a new one would load.
    pub fn equal_to(&self, binary: Option<&PhpBinary>, ini_digest: u64) -> Option<TemplateId> {
        let is_equal = |it: &&Template| it.binary.as_ref() == binary && it.ini_digest() == Some(ini_digest);
        self.0.values().filter(|template| template.is_current).find(is_equal).map(|template| template.id)
    }

    /// No further tenant may use any but these.
    pub fn outdate_all_but(&mut self, is_spared: impl Fn(TemplateId) -> bool) {
        for template in self.0.values_mut() {
            template.is_current &= is_spared(template.id);
        }
    }

    pub fn keep_spares<'a>(&mut self, tenants: impl Iterator<Item = &'a Tenant>, ctx: &Ctx) {
        let mut sleepers: HashMap<_, usize> = HashMap::new();
        for tenant in tenants.filter(|tenant| tenant.could_use_spare()) {
            *sleepers.entry(tenant.template).or_default() += 1;
        }
        for (id, template) in &mut self.0 {
            template.keep_spare(sleepers.get(&id).is_some_and(|&count| count >= FEWEST_SLEEPERS), ctx);
        }
    }

    pub fn remove_unused(&mut self, ctx: &mut Ctx) {
        self.0.retain(|_, template| {
            let is_used = template.users.count() > 0;
            if !is_used {
                template.end(ctx);
            }
            is_used
        });
    }

    /// Ends them, and waits for that. Their managers are then the master's own children.
    pub fn finish(mut self, ctx: &mut Ctx) {
        for template in self.0.values_mut() {
            if let Some(process) = template.process() {
                template.end(ctx);
                ctx.host.wait_for_exit(process.pid);
            }
        }
    }
}
