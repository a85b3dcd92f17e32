//! Where a config and the service's description disagree.
//!
//! It makes up the smallest request of each kind that the description allows, edits it as each rule
//! would, and validates the whole. A path may have the prefix of any of the `servers`. The answer
//! is the first of `200` to `2XX` and `default` that has JSON or `*/*`.

use http::Method;
use indexmap::IndexSet;
use serde_json::json;

use super::dialect::UNFOLLOWED;
use super::edits::{Edits, posteriors_path};
use super::fault::Fault;
use super::sample::SampleRequest;
use super::schema::NoSuchField;
use super::{Description, Operation, Schema};
use crate::config::Config;
use crate::config::file::Decision;
use crate::decision::codec::Shape;
use crate::decision::policy::{Name, Policy, Rule};
use crate::decision::route::Route;

/// How far a config agrees with a description. Each entry is one sentence.
#[derive(Default)]
pub struct Agreement {
    /// These include a request or an edit of which nothing could be checked.
    pub disagreements: IndexSet<String>,
    pub unchecked: IndexSet<String>,
}

impl Agreement {
    pub fn of(config: &Config, description: &Description) -> Self {
        let mut agreement = Self::default();
        for route in &config.judge.routes {
            let Some(keys) = config.keys_of(route.name.as_deref()) else { continue };
            for path in &route.paths {
                let mut check = PathCheck { route, keys, path, agreement: &mut agreement };
                check.route(description);
            }
        }
        agreement
    }
}

/// Checks one path of a route.
struct PathCheck<'c> {
    route: &'c Route,
    keys: &'c Decision,
    path: &'c str,
    agreement: &'c mut Agreement,
}

impl PathCheck<'_> {
    fn disagree(&mut self, what: &str) {
        self.agreement.disagreements.insert(format!("{}: {what}", self.path));
    }

    fn leave_unchecked(&mut self, what: &str) {
        self.agreement.unchecked.insert(format!("{}: {what}", self.path));
    }

    fn route(&mut self, description: &Description) {
        if self.route.method.is_some() {
            return self.leave_unchecked("it is checked against its protobuf schema alone");
        }
        if !self.route.methods.contains(&Method::POST) {
            return self.leave_unchecked("only POSTs are checked");
        }
        let Some(operation) = description.operation(self.path) else {
            return self.disagree("the service has no POST there that takes JSON");
        };
        let Some(request) = self.request(&operation) else { return };
        self.actions(&request, &operation);
        for rule in self.route.rules.iter() {
            let edited = rule.fields.edits.set | rule.fields.edits.dropped;
            for name in rule.fields.names_of(edited & self.route.head_fields.indices()) {
                self.leave_unchecked(&format!("`{name}` is outside the body"));
            }
            self.rule(&request, rule);
        }
    }

    /// The schema of one decision request, unless the description says nothing of it.
    fn request<'d>(&mut self, operation: &Operation<'d>) -> Option<Schema<'d>> {
        let mut request = operation.body.clone();
        if let Some(each) = &self.keys.each
            && request.get(UNFOLLOWED).is_none()
        {
            let each = each.trim_start_matches('$').trim_start_matches('.');
            let Ok(items) = request.at(each) else {
                self.disagree(&format!("its body has no `{each}`, which `each` names"));
                return None;
            };
            let items = items.unwrap_or(request);
            request = items.items().unwrap_or(items);
        }
        if let Some(target) = request.unfollowed(&json!({})) {
            self.disagree(&format!("could not check its request, whose schema is in {target}"));
            return None;
        }
        let has_fields = |it: &Schema<'_>| it.get("properties").is_some() || it.values().is_some();
        if !request.alternatives().iter().any(has_fields) {
            self.disagree("could not check its request, for which it lists no fields");
            return None;
        }
        Some(request)
    }

    fn field<'d>(&mut self, request: &Schema<'d>, path: &str) -> Option<Schema<'d>> {
        match request.at(path) {
            Ok(Some(field)) => return Some(field),
            Ok(None) => self.leave_unchecked(&format!("it does not say what `{path}` may be")),
            Err(NoSuchField) => self.disagree(&format!("its request has no field `{path}`")),
        }
        None
    }

    fn actions(&mut self, request: &Schema<'_>, operation: &Operation<'_>) {
        let (route, keys) = (self.route, self.keys);
        let form = route.codec.form();
        let taken = match form.shape {
            Shape::None => return,
            Shape::Map | Shape::List | Shape::Inline(_) => {
                self.field(request, posteriors_path(keys))
            }
            Shape::Columns(_) | Shape::Tensors(..) => None,
        };
        if let Some(candidates) = &keys.fields.candidates
            && form.candidates.is_some()
            && !matches!(form.shape, Shape::Tensors(..))
        {
            self.field(request, &candidates.as_slice()[0]);
        }
        if form.has_own_actions() {
            return;
        }
        let mut theirs = taken.map(|it| it.actions(&keys.action_key)).unwrap_or_default();
        if theirs.is_empty() {
            theirs = operation.answered_actions();
        }
        if theirs.is_empty() {
            return self.leave_unchecked("it does not list its actions");
        }
        let theirs: IndexSet<_> = theirs.iter().map(Name::to_string).collect();
        let rules = &route.rules;
        for added in theirs.iter().filter(|name| rules.actions.index_of(name).is_none()) {
            self.disagree(&format!("it has the action `{added}`, which the config lacks"));
        }
        for &index in rules.iter().flat_map(|rule| rule.required.indices()) {
            let name = rules.actions.name(index);
            if !theirs.contains(&name.to_string()) {
                self.disagree(&format!("it has no action `{name}`, which the config requires"));
            }
        }
    }

    fn rule(&mut self, request: &Schema<'_>, rule: &Rule) {
        let posteriors = request.described_at(posteriors_path(self.keys));
        let own_action = posteriors.and_then(|it| any_action(&it, &self.keys.action_key));
        let edits = Edits::of(self.route, self.keys, rule, own_action);
        for written in &edits.written {
            self.field(request, &written.path);
            let mut alone = SampleRequest(json!({}));
            alone.set(&written.path, written.value.clone());
            if let Some(target) = request.unfollowed(&alone.0) {
                let what = &written.what;
                self.disagree(&format!("could not check {what}, whose schema is in {target}"));
            }
        }
        if edits.written.is_empty() && edits.removed.is_empty() {
            return;
        }
        for alternative in request.alternatives() {
            if self.may_have(&alternative, rule) {
                self.whole_body(request, &alternative, &edits);
            }
        }
    }

    /// The first spelling of the variant that is a field of the request.
    fn variant_path(&self, request: &Schema<'_>) -> Option<&str> {
        let mut spellings = self.keys.fields.variant.as_slice().iter().map(String::as_str);
        spellings.find(|path| request.described_at(path).is_some())
    }

    /// Whether a request of this kind can have a variant that falls under the rule.
    fn may_have(&self, kind: &Schema<'_>, rule: &Rule) -> bool {
        let variant = self.variant_path(kind).and_then(|path| kind.described_at(path));
        let names = variant.map(|variant| variant.choices()).unwrap_or_default();
        let falls_under = |name: &Name| {
            let found = self.route.rules.find(Some(&name.to_string()));
            found.pattern == rule.pattern
        };
        names.is_empty() || rule.policy == Policy::Unknown || names.iter().any(falls_under)
    }

    /// Edits a made-up request of one kind. Only the faults that the edit adds to it count.
    fn whole_body(&mut self, request: &Schema<'_>, kind: &Schema<'_>, edits: &Edits) {
        let mut sent = SampleRequest::of(kind);
        for path in edits.sent.iter().map(String::as_str).chain(self.variant_path(kind)) {
            sent.include(kind, path);
        }
        let mut edited = sent.clone();
        for path in &edits.removed {
            edited.remove(path);
        }
        for written in &edits.written {
            edited.set(&written.path, written.value.clone());
        }
        // In a union, the edit may have turned it into a request of another kind.
        if request.alternatives().iter().any(|other| other.takes(&edited.0)) {
            return;
        }
        let (before, after) = match (kind.faults(&sent.0), kind.faults(&edited.0)) {
            (Ok(before), Ok(after)) => (before, after),
            (Err(why), _) | (_, Err(why)) => return self.disagree(&why),
        };
        // One fault of each edit is enough, since a wrong prior has one for each action.
        let mut blamed_edits = IndexSet::new();
        for fault in after {
            let edit = blamed(edits, &fault);
            // The made-up value of a field may have had the same fault as what is written there.
            let is_old = edit.is_none() && before.iter().any(|old| old.is_same(&fault));
            if !is_old && blamed_edits.insert(edit) {
                let edit = edit.unwrap_or("the edited body");
                self.disagree(&format!("it would refuse {edit}: {fault}"));
            }
        }
    }
}

/// A name that posteriors of this schema may have.
fn any_action(posteriors: &Schema<'_>, action_key: &str) -> Option<Name> {
    if let Some(listed) = posteriors.actions(action_key).pop() {
        return Some(listed);
    }
    let id = posteriors.items()?.property(action_key)?;
    serde_json::from_value(SampleRequest::of(&id).0).ok()
}

/// What to call the written value that a fault is in.
fn blamed<'e>(edits: &'e Edits, fault: &Fault) -> Option<&'e str> {
    let place = format!("{}/", fault.pointer);
    let is_in =
        |path: &str| place.starts_with(&format!("/{}/", path.replace('.', "/").replace('*', "0")));
    let written = edits.written.iter().find(|written| is_in(&written.path))?;
    Some(&written.what)
}
