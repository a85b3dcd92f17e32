//! Finds the posteriors among the surveyed fields, with their shape and their actions.

use serde_json::{Value, json};

use super::Hints;
use super::survey::{Counts, Entries, Field, Names, Survey, fold, last_key};
use crate::policy::{MAX_ACTIONS, Name};

const PARAMETERS: [&str; 10] =
    ["alpha", "beta", "mu", "sigma", "mean", "var", "precision", "success", "pulls", "reward"];
const NAME_HINTS: [&str; 6] = ["prior", "belief", "arm", "bandit", "state", "stats"];
const ACTION_KEY_HINTS: [&str; 6] = ["action", "arm", "name", "key", "id", "type"];
const LEAST_SCORE: u32 = 70;

pub(super) struct Posteriors<'s> {
    /// The folded path.
    pub(super) path: String,
    pub(super) field: Option<&'s Field>,
    /// The bodies that have entries of the chosen shape.
    pub(super) bodies: u64,
    /// Present for a list.
    pub(super) action_key: Option<&'s str>,
    /// The action of the entries that name none, if most lists have one.
    pub(super) default_action: Option<Name>,
    /// Each with the number of bodies that name it.
    pub(super) required: Vec<(Name, u64)>,
    pub(super) optional: Vec<(Name, u64)>,
    pub(super) left_out: Vec<(Name, u64)>,
    pub(super) prior: Value,
}

fn is_parameter(key: &str) -> bool {
    PARAMETERS.iter().any(|word| key.starts_with(word))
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

/// The key of a list's entries that is named like an action, or else whose few values most lists
/// have once each.
fn action_key(field: &Field) -> Option<(&str, &Names)> {
    let merit = |(key, names): &(&String, &Names)| {
        let (key, lists) = (fold(key), field.list.bodies);
        let once_each = |count: &&u64| **count * 2 >= lists && **count * 10 <= lists * 11;
        let common = names.counts.seen.values().filter(once_each).count();
        let is_hinted = common > 0 && ACTION_KEY_HINTS.iter().any(|word| key.contains(word));
        (!is_parameter(&key), is_hinted, common, key.contains("action"), !names.are_integers())
    };
    let keys = field.list_keys.iter().filter(|(_, names)| names.counts.total > 0);
    keys.max_by_key(merit).map(|(key, names)| (key.as_str(), names))
}

impl<'s> Posteriors<'s> {
    pub(super) fn find(survey: &'s Survey, hints: &Hints) -> Self {
        let path = hints.posteriors_field.as_deref().map(fold).or_else(|| {
            let scored = survey
                .fields
                .iter()
                .map(|(path, field)| (score(path, field, survey.bodies), path, field));
            let best = scored.max_by_key(|&(score, _, field)| (score, entries(field).bodies));
            best.filter(|&(score, ..)| score >= LEAST_SCORE).map(|(_, path, _)| path.clone())
        });
        let field = path.as_ref().and_then(|path| survey.fields.get(path));
        let mut this = Self {
            path: path.unwrap_or_else(|| "posteriors".into()),
            field: field.filter(|field| field.spellings.total > 0),
            bodies: field.map_or(0, |field| entries(field).bodies),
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
        match field.map(|field| (field, action_key(field))) {
            Some((field, Some((key, names)))) if field.list.bodies > field.map.bodies => {
                this.read_list(field, key, names);
            }
            Some((field, _)) => this.sort_actions(&field.map_keys, false),
            None => {}
        }
        if !hints.actions.is_empty() {
            this.take_actions(&hints.actions);
        }
        this
    }

    fn read_list(&mut self, field: &Field, key: &'s str, names: &Names) {
        self.action_key = Some(key);
        self.prior.as_object_mut().map(|prior| prior.shift_remove(key));
        // ProtoJSON leaves out the first value of an enum.
        let unnamed = field.list.entries.saturating_sub(names.counts.total);
        if unnamed * 2 >= self.bodies {
            let name =
                if names.are_integers() { Name::Integer(0) } else { Name::Text("DEFAULT".into()) };
            if names.counts.seen.get(&name.to_string()).is_none_or(|&n| n * 4 < self.bodies) {
                self.required.push((name.clone(), unnamed));
            }
            self.default_action = Some(name);
        }
        self.sort_actions(&names.counts, names.are_integers());
    }

    /// Half of the posteriors make an action required, and a quarter optional.
    fn sort_actions(&mut self, counts: &Counts, integers: bool) {
        let is_required = |count: u64| count * 2 >= self.bodies;
        let usual: Vec<_> =
            counts.seen.iter().filter(|(_, n)| is_required(**n)).map(|(t, _)| fold(t)).collect();
        for (text, &count) in &counts.seen {
            let name = typed(text, integers);
            if self.required.iter().any(|(known, _)| *known == name) {
                continue;
            }
            let list = match Name::is_fit_for_action(text) {
                true if is_required(count) && self.required.len() < MAX_ACTIONS => {
                    &mut self.required
                }
                true if count * 4 >= self.bodies && !usual.contains(&fold(text)) => {
                    &mut self.optional
                }
                _ => &mut self.left_out,
            };
            list.push((name, count));
        }
    }

    /// The user's list replaces the one that was found, and keeps its counts.
    fn take_actions(&mut self, actions: &[String]) {
        let mut found: Vec<_> = self.required.drain(..).chain(self.optional.drain(..)).collect();
        found.append(&mut self.left_out);
        for action in actions.iter().map(|action| action.trim()) {
            let at = found.iter().position(|(name, _)| name.to_string() == action);
            self.required.push(at.map_or((Name::Text(action.into()), 0), |at| found.remove(at)));
        }
        self.default_action.take_if(|default| found.iter().any(|(name, _)| name == default));
        self.left_out = found;
    }
}

fn typed(text: &str, integer: bool) -> Name {
    let number = text.parse::<i64>().ok().filter(|number| integer && number.to_string() == text);
    number.map_or_else(|| Name::Text(text.to_owned()), Name::Integer)
}
