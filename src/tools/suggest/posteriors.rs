//! Finds the posteriors among the surveyed fields, with their shape and their actions.

use std::cmp::Reverse;

use indexmap::IndexMap;
use jiter::JsonValue;
use prost_reflect::MessageDescriptor;
use serde_json::{Value, json};

use super::Hints;
use super::keys::{is_given, is_parameter, last_key, member, rank_as_action_key};
use super::routes::RecordedRoute;
use super::schema::Declared;
use super::shapes::{self, Shape};
use super::survey::{Counts, Entries, Field, Names, Survey};
use crate::decision::policy::{MAX_ACTIONS, Name, fold};
use crate::tools::traffic::Error;

const NAME_HINTS: [&str; 6] = ["prior", "belief", "arm", "bandit", "state", "stats"];
const LEAST_SCORE: u32 = 70;

/// The array in which a route's requests bring their own actions.
#[derive(Debug, Clone)]
pub struct Candidates {
    pub path: String,
    /// The key that has a candidate's name, if the candidates are objects.
    pub key: Option<String>,
    pub evidence: String,
}

pub struct Posteriors<'s> {
    pub shape: Shape,
    /// The folded path; with columns, of the first.
    pub path: String,
    pub field: Option<&'s Field>,
    /// The path as the schema spells it, if there is one.
    pub declared: Option<String>,
    /// The bodies that have entries of the chosen shape.
    pub bodies: u64,
    /// Present for a list.
    pub action_key: Option<String>,
    /// The action of the entries that name none, if most lists have one.
    pub default_action: Option<Name>,
    /// The actions. Each comes with the number of bodies that name it.
    pub required: Vec<(Name, u64)>,
    pub optional: Vec<(Name, u64)>,
    pub left_out: Vec<(Name, u64)>,
    pub prior: Value,
    pub candidates: Option<Candidates>,
    /// The actions change from one request to the next, and no field says which a request needs.
    pub is_unsteady: bool,
    /// The actions come from the service's description.
    pub are_actions_described: bool,
    pub is_prior_described: bool,
    has_schema: bool,
}

fn entries(field: &Field) -> &Entries {
    if field.list.bodies > field.map.bodies { &field.list } else { &field.map }
}

fn usual_form(field: &Field) -> Option<Value> {
    serde_json::from_str(entries(field).forms.ranked().first()?.0).ok()
}

/// How much a field looks like posteriors, by its name and by what it holds.
fn score(path: &str, field: &Field, bodies: u64) -> u32 {
    if field.names.counts.total * 2 > field.spellings.total {
        return 0;
    }
    let (key, entries) = (last_key(path), entries(field));
    let has_numbers = entries.numeric * 10 > entries.entries * 8;
    let has_parameters = usual_form(field).is_some_and(|form| {
        let mut keys = form.as_object().into_iter().flat_map(|members| members.keys());
        keys.any(|key| is_parameter(&fold(key)))
    });
    let clues = [
        (key.contains("posterior"), 100),
        (NAME_HINTS.iter().any(|word| key.contains(word)), 30),
        (has_numbers, 40),
        (has_numbers && has_parameters, 80),
        // Fixed variants send none.
        (has_numbers && entries.bodies * 20 < bodies * 19, 30),
    ];
    clues.iter().filter(|(holds, _)| *holds).map(|(_, points)| points).sum()
}

/// The folded path of the field that looks most like posteriors, if any looks enough like them.
fn likeliest_path(survey: &Survey) -> Option<String> {
    let (path, field) = survey
        .fields
        .iter()
        .max_by_key(|(path, field)| (score(path, field, survey.bodies), entries(field).bodies))?;
    if score(path, field, survey.bodies) >= LEAST_SCORE { Some(path.clone()) } else { None }
}

/// The key of a list's entries that is named like an action, or else whose few values most lists
/// have once each.
fn action_key(field: &Field) -> Option<(&str, &Names)> {
    let lists = field.list.bodies;
    let is_once_in_most = |count: u64| count * 2 >= lists && count * 10 <= lists * 11;
    let keys = field.list_keys.iter().filter(|(_, names)| names.counts.total > 0);
    let (key, names) = keys.max_by_key(|(key, names)| {
        let key = fold(key);
        let common = names.counts.seen.values().filter(|&&count| is_once_in_most(count)).count();
        let is_hinted = common > 0 && rank_as_action_key(&key).is_some();
        (!is_parameter(&key), is_hinted, common, key.contains("action"), !names.are_integers())
    })?;
    Some((key, names))
}

/// The values under `keys` in the commonest form of item that has them all.
fn usual_state(field: &Field, keys: &[&str]) -> Option<Value> {
    if keys.is_empty() {
        return None;
    }
    for (form, _) in field.list.forms.ranked() {
        if let Ok(form) = form.parse::<Value>()
            && keys.iter().all(|&key| !form[key].is_null())
        {
            return Some(keys.iter().map(|&key| (key, form[key].clone())).collect());
        }
    }
    None
}

/// The key that names an inline item. Its values may differ in every request.
fn item_key(survey: &Survey, field: &Field) -> Option<String> {
    let state = shapes::state_keys(survey, field);
    let keys = field
        .list_keys
        .iter()
        .filter(|(key, it)| it.counts.total > 0 && !state.contains(&key.as_str()));
    let best = keys.min_by_key(|(key, names)| {
        let rank = rank_as_action_key(key);
        (rank.is_none(), Reverse(names.counts.seen.len()), rank)
    });
    best.map(|(key, _)| key.clone())
}

impl<'s> Posteriors<'s> {
    pub fn find(survey: &'s Survey, kind: Option<&MessageDescriptor>, hints: &Hints) -> Self {
        let given = hints.posteriors_field.as_deref().map(fold);
        let declared = kind.and_then(|kind| Declared::find(kind, given.as_deref()));
        let path = match (given, &declared) {
            (Some(given), _) => Some(given),
            (None, Some(declared)) => Some(fold(&declared.path)),
            (None, None) => likeliest_path(survey),
        };
        let field = path.as_ref().and_then(|path| survey.fields.get(path));
        let mut this = Self {
            shape: Shape::Entries,
            candidates: None,
            is_unsteady: false,
            are_actions_described: false,
            is_prior_described: false,
            has_schema: survey.has_schema,
            path: path.unwrap_or_else(|| "posteriors".into()),
            field: field.filter(|field| field.spellings.total > 0),
            bodies: field.map(|field| entries(field).bodies).unwrap_or(0),
            declared: None,
            action_key: None,
            default_action: None,
            required: Vec::new(),
            optional: Vec::new(),
            left_out: Vec::new(),
            prior: field
                .and_then(usual_form)
                .filter(|form| !form.is_null())
                .unwrap_or(json!({"alpha": 1, "beta": 1})),
        };
        if let Some(path) = this.inline_items(survey, hints) {
            this.read_inline(survey, path);
        } else if let Some(columns) = this.columns(survey, hints) {
            this.read_columns(survey, columns);
        } else if let Some(declared) = declared {
            this.read_schema(declared);
        } else if let Some(field) = field {
            match action_key(field) {
                Some((key, names)) if field.list.bodies > field.map.bodies => {
                    this.read_list(field, key, names);
                }
                _ => this.sort_actions(&field.map_keys, false),
            }
        }
        if this.bodies == 0 && this.shape == Shape::Entries {
            this.guess_candidates(survey, hints);
        }
        if !hints.actions.is_empty() {
            this.take_actions(&hints.actions);
        }
        this
    }

    /// A field that is named like posteriors and has entries is them, whatever else there is.
    fn are_certain(&self) -> bool {
        self.bodies > 0 && last_key(&self.path).contains("posterior")
    }

    /// The path of a list whose items carry their own state, if that is a better guess.
    fn inline_items(&self, survey: &'s Survey, hints: &Hints) -> Option<&'s str> {
        let path = shapes::inline(survey)?;
        let must_stay = hints.posteriors_field.is_some() || self.are_certain();
        if must_stay && path != self.path { None } else { Some(path) }
    }

    /// Arrays of numbers that hold the state between them, if they are a better guess.
    fn columns(&self, survey: &Survey, hints: &Hints) -> Option<IndexMap<String, String>> {
        if hints.posteriors_field.is_some() {
            return None;
        }
        let columns = shapes::columns(survey)?;
        // An array two levels below the posteriors is a part of one action's entry.
        let is_in_an_entry = |path: &String| {
            let path = fold(path);
            path.strip_prefix(&format!("{}.", self.path)).is_some_and(|rest| rest.contains('.'))
        };
        let are_elsewhere = !fold(&columns[0]).starts_with(&self.path);
        if columns.values().any(is_in_an_entry) || (self.are_certain() && are_elsewhere) {
            return None;
        }
        Some(columns)
    }

    /// No request has posteriors, so only a name tells that an array is of candidates.
    fn guess_candidates(&mut self, survey: &'s Survey, hints: &Hints) {
        let Some((path, field)) = shapes::likely_candidates(survey) else { return };
        let has_a_place =
            self.field.is_some() || self.declared.is_some() || hints.posteriors_field.is_some();
        if field.list.bodies > 0 && (path == self.path || !has_a_place) {
            return self.read_inline(survey, path);
        }
        self.candidates = Some(Candidates {
            path: field.spelling().into(),
            key: item_key(survey, field),
            evidence: "ASSUMED from its name".into(),
        });
    }

    /// Takes in how the posteriors fit the other arrays of their requests.
    pub fn settle(&mut self, survey: &'s Survey, candidates: Option<Candidates>, are_steady: bool) {
        self.candidates = candidates.or(self.candidates.take());
        self.is_unsteady = !are_steady && !self.has_own_actions();
        // A list whose items change is the candidates themselves, and no fill may add to those.
        if self.is_unsteady && self.shape == Shape::Entries && self.action_key.is_some() {
            self.read_inline(survey, &self.path.clone());
            self.is_unsteady = false;
        }
    }

    pub fn has_own_actions(&self) -> bool {
        self.candidates.is_some() || self.shape == Shape::Inline
    }

    /// Whether a request has posteriors, given the value at their path.
    pub fn are_in(&self, value: &JsonValue<'_>) -> bool {
        let has_state = |item| {
            let mut keys = self.prior.as_object().into_iter().flat_map(|prior| prior.keys());
            keys.any(|key| member(item, key).is_some_and(|it| is_given(it, self.has_schema)))
        };
        match (&self.shape, value) {
            (Shape::Inline, JsonValue::Array(items)) => items.iter().any(has_state),
            _ => is_given(value, false),
        }
    }

    /// Puts them where the service's description has them.
    pub fn declare(&mut self, path: &str, shape: Shape, action_key: Option<String>) {
        if self.path != fold(path) {
            self.field = None;
        }
        self.path = fold(path);
        self.declared = Some(path.into());
        self.shape = shape;
        self.action_key = action_key;
    }

    pub fn describe_actions(&mut self, actions: Vec<Name>) {
        self.take_actions(&actions.iter().map(Name::to_string).collect::<Vec<_>>());
        for ((required, _), name) in self.required.iter_mut().zip(actions) {
            *required = name;
        }
        self.are_actions_described = true;
    }

    fn read_inline(&mut self, survey: &'s Survey, path: &str) {
        let field = &survey.fields[path];
        let keys = shapes::state_keys(survey, field);
        self.prior = match usual_state(field, &keys) {
            Some(prior) => prior,
            None => shapes::neutral_prior(keys.iter().copied()),
        };
        self.bodies = if keys.is_empty() { 0 } else { field.list.bodies };
        self.declare_if_in_a_schema(field.spelling());
        self.shape = Shape::Inline;
        self.path = path.into();
        self.field = Some(field);
        self.action_key = item_key(survey, field);
        self.default_action = None;
        self.required.clear();
        self.optional.clear();
        self.left_out.clear();
    }

    fn declare_if_in_a_schema(&mut self, path: &str) {
        self.declared = if self.has_schema { Some(path.into()) } else { None };
    }

    /// Columns have no names for their actions, so these are only labels.
    fn read_columns(&mut self, survey: &'s Survey, columns: IndexMap<String, String>) {
        self.path = fold(&columns[0]);
        let lengths = &survey.fields[&self.path].columns;
        self.required.clear();
        if let Some(&(usual_length, count)) = lengths.ranked().first()
            && let Ok(length @ ..=MAX_ACTIONS) = usual_length.parse::<usize>()
        {
            for number in 1..=length {
                self.required.push((Name::Text(format!("action_{number}")), count));
            }
        }
        self.prior = shapes::neutral_prior(columns.keys().map(String::as_str));
        self.bodies = lengths.total;
        self.field = None;
        self.declare_if_in_a_schema(&columns[0]);
        self.shape = Shape::Columns(columns);
    }

    pub fn entries(&self) -> Option<&'s Entries> {
        self.field.map(entries)
    }

    /// A route with a schema is of use only if that has a place for posteriors.
    pub fn check_against(&self, route: &RecordedRoute) -> Result<(), Error> {
        match &route.method {
            Some(method) if self.declared.is_none() => Err(Error::Failed(format!(
                "{} has no map or repeated message that looks like posteriors; name it with \
                 --posteriors-field",
                method.input().full_name()
            ))),
            _ => Ok(()),
        }
    }

    /// Where callers send posteriors, they show which of the enum's values are in use.
    fn read_schema(&mut self, Declared { path, action_key, actions, prior, .. }: Declared) {
        match (self.field, &action_key) {
            (Some(field), None) => self.sort_actions(&field.map_keys, false),
            (Some(field), Some(key)) => {
                if let Some(names) = field.list_keys.get(key) {
                    self.sort_actions(&names.counts, names.are_integers());
                }
            }
            (None, _) => {}
        }
        let seen = self.required.iter().chain(&self.optional).chain(&self.left_out);
        let seen: Vec<_> = seen.map(|(name, _)| name.to_string()).collect();
        let unseen = actions.into_iter().filter(|name| !seen.contains(name)).take(MAX_ACTIONS);
        let list = if self.bodies == 0 { &mut self.required } else { &mut self.left_out };
        list.extend(unseen.map(|name| (Name::Text(name), 0)));
        self.declared = Some(path);
        self.action_key = action_key;
        self.prior = prior;
    }

    fn read_list(&mut self, field: &Field, key: &str, names: &Names) {
        self.action_key = Some(key.into());
        if let Value::Object(prior) = &mut self.prior {
            prior.shift_remove(key);
        }
        // ProtoJSON leaves out the first value of an enum, and takes 0 for it whatever its name.
        let unnamed = field.list.entries.saturating_sub(names.counts.total);
        if unnamed * 2 >= self.bodies {
            let name = Name::Integer(0);
            if names.counts.seen.get(&name.to_string()).is_none_or(|&n| n * 4 < self.bodies) {
                self.required.push((name.clone(), unnamed));
            }
            self.default_action = Some(name);
        }
        self.sort_actions(&names.counts, names.are_integers());
    }

    /// An action is required if half of the posteriors have it, and optional if a quarter do.
    fn sort_actions(&mut self, counts: &Counts, integers: bool) {
        let is_required = |count: u64| count * 2 >= self.bodies;
        let usual: Vec<_> =
            counts.seen.iter().filter(|(_, n)| is_required(**n)).map(|(t, _)| fold(t)).collect();
        for (text, &count) in &counts.seen {
            let name = typed(text, integers);
            if self.required.iter().any(|(known, _)| *known == name) {
                continue;
            }
            let list = if !Name::is_fit_for_action(text) {
                &mut self.left_out
            } else if is_required(count) && self.required.len() < MAX_ACTIONS {
                &mut self.required
            } else if count * 4 >= self.bodies && !usual.contains(&fold(text)) {
                &mut self.optional
            } else {
                &mut self.left_out
            };
            list.push((name, count));
        }
    }

    /// The user's list replaces the one that was found, and keeps its counts.
    fn take_actions(&mut self, actions: &[String]) {
        let mut found: Vec<_> = self.required.drain(..).chain(self.optional.drain(..)).collect();
        found.append(&mut self.left_out);
        for action in actions.iter().map(|action| action.trim()) {
            self.required.push(
                match found.iter().position(|(name, _)| name.to_string() == action) {
                    Some(at) => found.remove(at),
                    None => (Name::Text(action.into()), 0),
                },
            );
        }
        // The traffic had entries with no action, and the user has not listed the name that was
        // guessed for them. If exactly one listed action never occurs, those entries must be its.
        let is_guessed = |(name, _): &(Name, u64)| self.default_action.as_ref() == Some(name);
        if let Some(at) = found.iter().position(is_guessed) {
            let (_, unnamed) = found.remove(at);
            self.default_action = None;
            let mut unseen = self.required.iter_mut().filter(|(_, count)| *count == 0);
            if let (Some((name, count)), None) = (unseen.next(), unseen.next()) {
                self.default_action = Some(name.clone());
                *count = unnamed;
            }
        }
        self.left_out = found;
    }
}

fn typed(text: &str, is_an_integer: bool) -> Name {
    match text.parse::<i64>() {
        Ok(number) if is_an_integer && number.to_string() == text => Name::Integer(number),
        _ => Name::Text(text.to_owned()),
    }
}
