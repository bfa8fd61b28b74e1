//! The helpers and custom ops of one runtime, and the switches that steer them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::{fmt, mem};

use ahash::{AHashMap, AHashSet};
use ndkeel_core::{DType, Dim, Dims, Engine, Result, Shape, ensure, error};
use ndkeel_ops::{Args, Family, Op, Type};
use ndkeel_surface::CustomRules;
use parking_lot::RwLock;

use crate::custom::{FreeRule, Rule};
use crate::helper::{Registered, contained};
use crate::{CustomOp, Helper, HelperStats};

/// Helpers by op and engine. A change affects eager jobs at once, and batches planned afterwards.
#[derive(Default)]
pub struct Registry {
    /// A bit for the family of every op that has a helper, so that other jobs take no lock.
    families: AtomicU64,
    verify: AtomicBool,
    table: RwLock<Table>,
}

/// A custom op's name and rules.
type Defined = (String, Arc<Rule>, Option<Arc<FreeRule>>);

#[derive(Default)]
struct Table {
    helpers: AHashMap<(Op, Engine), Arc<[Arc<Registered>]>>,
    custom: Vec<Defined>,
    all_off: bool,
    /// Names of helpers and of ops.
    off: AHashSet<String>,
}

impl Registry {
    /// A registry with no helpers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a helper for one op on one engine. The highest priority is asked first; among equals,
    /// the latest added. The built-in kernel comes last.
    pub fn register(&self, op: Op, engine: Engine, priority: i32, helper: Arc<dyn Helper>) {
        self.add(&mut self.table.write(), (op, engine), Registered::new(helper, priority, false));
    }

    /// Adds a new op, and gives its number. Its name must be free.
    pub fn define(&self, custom: CustomOp) -> Result<Op> {
        let CustomOp { name, rule, free_rule, kernels } = custom;
        let mut table = self.table.write();
        let taken = Op::named(&name).is_ok() || table.custom.iter().any(|known| known.0 == name);
        ensure!(!taken, Argument, "there is an op named {name:?} already");
        let number = u16::try_from(table.custom.len());
        let op = Op::custom(number.map_err(|_| error!(Argument, "there are too many custom ops"))?);
        table.custom.push((name, rule, free_rule));
        for (engine, kernel) in kernels {
            self.add(&mut table, (op, engine), Registered::new(kernel, i32::MIN, true));
        }
        Ok(op)
    }

    /// The built-in or custom op with this name.
    pub fn op(&self, name: &str) -> Result<Op> {
        Op::named(name).or_else(|error| {
            let number = self.table.read().custom.iter().position(|known| known.0 == name);
            number.map(|number| Op::custom(number as u16)).ok_or(error)
        })
    }

    /// The name by which an op is called.
    pub fn name(&self, op: Op) -> String {
        let custom = self.custom(op).ok().filter(|_| op == Op::custom(op.number()));
        custom.map_or_else(|| op.to_string(), |defined| defined.0)
    }

    fn custom(&self, op: Op) -> Result<Defined> {
        let known = self.table.read().custom.get(usize::from(op.number())).cloned();
        known.ok_or_else(|| error!(NotFound, "{op} has not been defined"))
    }

    /// Turns all helpers on or off. A custom op's own kernels stay on.
    pub fn set_enabled(&self, enabled: bool) {
        self.table.write().all_off = !enabled;
    }

    /// Turns off, or on again, the helper of this name or every helper for the op of this name.
    pub fn set_enabled_for(&self, name: &str, enabled: bool) {
        let off = &mut self.table.write().off;
        if enabled {
            off.remove(name)
        } else {
            off.insert(name.into())
        };
    }

    /// In verify mode the built-in kernel runs beside each helper, and a difference is an error.
    pub fn set_verify(&self, verify: bool) {
        self.verify.store(verify, Relaxed);
    }

    /// Applies settings in the form of `NDKEEL_HELPERS`: a comma-separated list of `off`, `on`,
    /// `verify`, and `-NAME` for a helper or an op to turn off.
    pub fn configure(&self, settings: &str) -> Result<()> {
        for setting in settings.split(',').map(str::trim) {
            match (setting, setting.strip_prefix('-')) {
                ("", _) => {}
                ("on" | "off", _) => self.set_enabled(setting == "on"),
                ("verify", _) => self.set_verify(true),
                (_, Some(name)) => self.set_enabled_for(name, false),
                _ => return Err(error!(Argument, "{setting:?} is not off, on, verify or -NAME")),
            }
        }
        Ok(())
    }

    /// The counters of every helper, by op, engine and priority.
    pub fn stats(&self) -> Vec<HelperStats> {
        let mut keys: Vec<_> = self.table.read().helpers.clone().into_iter().collect();
        keys.sort_by_key(|key| key.0);
        let each = keys.iter().flat_map(|(key, helpers)| helpers.iter().map(move |it| (key, it)));
        each.map(|(&(op, engine), helper)| helper.stats(op, engine)).collect()
    }

    pub(crate) fn verifies(&self) -> bool {
        self.verify.load(Relaxed)
    }

    #[inline]
    pub(crate) fn may_have(&self, op: Op) -> bool {
        self.families.load(Relaxed) >> op.family() as u8 & 1 == 1
    }

    /// The helpers to ask, in order. No lock is held while they answer.
    pub(crate) fn candidates(&self, op: Op, engine: Engine) -> Option<Arc<[Arc<Registered>]>> {
        self.may_have(op).then(|| self.table.read().helpers.get(&(op, engine)).cloned())?
    }

    pub(crate) fn is_off(&self, op: Op, helper: &Registered) -> bool {
        let (name, table) = (helper.name(), self.table.read());
        let custom = table.custom.get(usize::from(op.number()));
        let custom = custom.filter(|_| op.family() == Family::Custom);
        let op = custom.map_or(op.name(), |custom| &custom.0);
        !helper.defining && (table.all_off || table.off.contains(name) || table.off.contains(op))
    }

    fn add(&self, table: &mut Table, key: (Op, Engine), helper: Registered) {
        let known = table.helpers.entry(key).or_default();
        let mut helpers = mem::take(known).to_vec();
        let place = helpers.partition_point(|known| known.priority > helper.priority);
        helpers.insert(place, Arc::new(helper));
        *known = helpers.into();
        self.families.fetch_or(1 << key.0.family() as u8, Relaxed);
    }
}

impl CustomRules for Registry {
    fn resolve(&self, op: Op, inputs: &[Type<'_>], args: Args<'_>) -> Result<(DType, Shape)> {
        let (name, rule, _) = self.custom(op)?;
        let result =
            contained(|| rule(inputs, args)).and_then(|it| Shape::count(&it.1).map(|_| it));
        result.map_err(|error| op.blame(error.context(name), inputs))
    }

    fn resolve_free(
        &self,
        op: Op,
        inputs: &[Type<'_, Dim>],
        args: Args<'_>,
    ) -> Result<(DType, Dims)> {
        let (name, _, rule) = self.custom(op)?;
        let lacking = || error!(Unsupported, "to follow parameters, it needs `CustomOp::symbolic`");
        let result = rule.ok_or_else(lacking).and_then(|rule| contained(|| rule(inputs, args)));
        result.map_err(|error| op.blame(error.context(name), inputs))
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.stats()).finish()
    }
}
