//! Decides whether a request is edited, by comparing edited requests with unedited ones.
//!
//! While edits succeed, every request is edited. When a variant's failures rise, a coin sends each of
//! its requests edited or unedited, until a sequential test says whether the edit makes the
//! difference. If it does, the variant's edits are suspended. Under `mode: verify`, each variant also
//! begins with such a comparison, which then covers the service's decisions too.
//!
//! The proxy asks for an [`Assignment`] before it edits a request, and reports the request's
//! [`Outcome`] to it afterwards. Telemetry reads each variant's [`Status`]. Nothing here does I/O or
//! reads a clock.
//!
//! A request counts as failed if its first answer has a status from 400 up, if it gets no answer,
//! or if its caller gives up. Chance alone suspends a harmless edit in fewer than 1 comparison in
//! 10,000.
//!
//! In a batch, a failure counts against every edited variant. They are suspended together and then
//! tried one at a time, so only those that fail alone stay suspended. The rows of a tensor cannot
//! be edited apart, so their variants stay together.
//!
//! `cargo test --lib safeguard -- --nocapture` prints how many callers fail before a suspension in
//! the seeded simulations, how many requests go unedited when failures are unrelated to the edit,
//! and how often `mode: verify` finds a shift.

mod assignment;
mod comparison;
mod outcome;
mod siblings;
mod suspension;
#[cfg(test)]
mod tests;
mod trigger;
mod variant;
mod verification;

use std::sync::Arc;
use std::time::{Duration, Instant};

use compact_str::CompactString;
use hashbrown::HashMap;
use parking_lot::RwLock;

pub use assignment::Assignment;
pub use outcome::{Failure, FailureKind, Outcome, Report};
pub use suspension::{Cause, Evidence};
pub use variant::{Standing, Variant};
pub use verification::Verified;

use siblings::Siblings;

/// The most variants that the table holds by name, over all routes. Any further ones share one
/// entry in each route.
const MAX_VARIANTS: usize = 4096;
/// Names that are alike for this many bytes share an entry.
const MAX_NAME_BYTES: usize = 256;
/// When the table is full, variants that have had no request for this long make room.
const IDLE: Duration = Duration::from_secs(600);

/// The state of every variant that has had a request to edit. It outlives a reload.
#[derive(Debug, Default)]
pub struct Safeguard {
    table: RwLock<Table>,
}

#[derive(Debug, Default)]
struct Table {
    /// The variants of each route, by the route's name. That is empty for the route of `decision`.
    routes: HashMap<CompactString, Route>,
    named_variants: usize,
}

#[derive(Debug)]
struct Route {
    name: Option<Arc<str>>,
    /// Each variant by its name, which is empty for requests that name no variant.
    variants: HashMap<CompactString, Arc<Variant>>,
    /// Stands for the variants that the table has no room for.
    overflow: Arc<Variant>,
    siblings: Arc<Siblings>,
}

/// What the safeguard is doing with one variant.
#[derive(Debug, Clone)]
pub struct Status {
    pub route: Option<Arc<str>>,
    /// It is empty for requests that name no variant, and absent for those that had no room.
    pub variant: Option<CompactString>,
    pub standing: Standing,
}

impl Safeguard {
    /// Finds a variant's entry, and adds it if it is new.
    pub fn variant(&self, route: Option<&Arc<str>>, name: &str) -> Arc<Variant> {
        let route_key = route.map_or("", |name| name);
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        if let Some(known) = self.table.read().find(route_key, name) {
            return known.clone();
        }
        let Table { routes, named_variants } = &mut *self.table.write();
        let route = routes.entry(route_key.into()).or_insert_with(|| Route::new(route));
        if *named_variants >= MAX_VARIANTS {
            return route.variants.get(name).unwrap_or(&route.overflow).clone();
        }
        let entry = route.variants.entry(name.into()).or_insert_with(|| {
            *named_variants += 1;
            Arc::new(Variant::new(route.siblings.clone()))
        });
        entry.clone()
    }

    /// Each variant that is being verified, has been verified or is suspended, by route and name.
    pub fn statuses(&self) -> Vec<Status> {
        let mut statuses = Vec::new();
        for route in self.table.read().routes.values() {
            for (name, variant) in route.entries() {
                if let Some(standing) = variant.standing() {
                    let route = route.name.clone();
                    statuses.push(Status { route, variant: name.cloned(), standing });
                }
            }
        }
        statuses.sort_by(|a, b| (&a.route, &a.variant).cmp(&(&b.route, &b.variant)));
        statuses
    }

    /// Call it after a reload, with a test of whether a route now makes other edits than before.
    pub fn routes_replaced(&self, is_replaced: impl Fn(Option<&str>) -> bool, now: Instant) {
        for route in self.table.read().routes.values() {
            if is_replaced(route.name.as_deref()) {
                route.siblings.forget();
                for (_, variant) in route.entries() {
                    variant.route_replaced(now);
                }
            }
        }
    }

    /// Call it when the service's port has closed and opened again.
    pub fn service_replaced(&self, now: Instant) {
        for route in self.table.read().routes.values() {
            for (_, variant) in route.entries() {
                variant.service_replaced(now);
            }
        }
    }

    /// Frees the entries of variants that have gone, if the table is full. Call it about once a
    /// second.
    pub fn make_room(&self, now: Instant) {
        if self.table.read().named_variants < MAX_VARIANTS {
            return;
        }
        let Table { routes, named_variants } = &mut *self.table.write();
        for route in routes.values_mut() {
            route.variants.retain(|_, variant| now < variant.update_last_use(now) + IDLE);
        }
        *named_variants = routes.values().map(|route| route.variants.len()).sum();
    }
}

impl Table {
    /// Gives nothing if the variant has to be added.
    fn find(&self, route: &str, name: &str) -> Option<&Arc<Variant>> {
        let route = self.routes.get(route)?;
        match route.variants.get(name) {
            None if self.named_variants >= MAX_VARIANTS => Some(&route.overflow),
            found => found,
        }
    }
}

impl Route {
    fn new(name: Option<&Arc<str>>) -> Self {
        let siblings = Arc::<Siblings>::default();
        Self {
            name: name.cloned(),
            variants: HashMap::new(),
            overflow: Arc::new(Variant::new(siblings.clone())),
            siblings,
        }
    }

    fn entries(&self) -> impl Iterator<Item = (Option<&CompactString>, &Arc<Variant>)> {
        let named = self.variants.iter().map(|(name, variant)| (Some(name), variant));
        named.chain([(None, &self.overflow)])
    }
}
