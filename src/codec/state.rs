//! What the fields that a scan has found amount to, for each shape and whatever the format.

use super::Codec;
use super::fields::NodeId;
use super::findings::{Candidate, Column, Findings, Found, Inline, Stateless};
use super::shape::{Shape, StateKey};
use super::values::{ENTRY, Readings};
use crate::policy::{ActionSet, Candidates, Entries, Given, Rules};

/// One request's posteriors.
pub(super) struct State<'c> {
    pub(super) given: Given,
    pub(super) candidates: Option<Box<Candidates>>,
    pub(super) can_fill: bool,
    pub(super) target: Target<'c>,
}

/// Where `fill` writes, and for whom.
#[derive(Default)]
pub(super) struct Target<'c> {
    /// The spelling of the posteriors that the service will read. It is empty for columns.
    pub(super) path: &'c [NodeId],
    /// The request's own candidates that have no posteriors.
    pub(super) lacking: Vec<Candidate>,
}

impl From<Given> for State<'_> {
    fn from(given: Given) -> Self {
        Self { given, candidates: None, can_fill: true, target: Target::default() }
    }
}

impl Codec {
    pub(super) fn state(
        &self,
        findings: &mut Findings<'_>,
        variant: Option<&str>,
        rules: &Rules,
    ) -> State<'_> {
        let Ok(own) = self.own_candidates(findings) else { return Given::Malformed.into() };
        match &self.form.shape {
            Shape::Map | Shape::List => self.of_entries(findings, own),
            Shape::Inline(_) => self.of_items(findings),
            Shape::Columns(keys) | Shape::Tensors(keys, _) => {
                self.of_columns(findings, keys, own, rules.find(variant).required.indices(), rules)
            }
            Shape::None => Given::Absent.into(),
        }
    }

    /// Those of the first spelling that has any. It is an error if they are no array of names.
    fn own_candidates(&self, findings: &mut Findings<'_>) -> Result<Vec<Candidate>, ()> {
        for path in &self.fields.candidates {
            match &mut findings.found[path[path.len() - 1]] {
                Found::Candidates(own) if !own.is_empty() => return Ok(std::mem::take(own)),
                Found::Other => return Err(()),
                _ => {}
            }
        }
        Ok(Vec::new())
    }

    fn of_entries(&self, findings: &mut Findings<'_>, mut own: Vec<Candidate>) -> State<'_> {
        let spellings = &self.fields.posteriors;
        let present =
            spellings.iter().find_map(|path| match &mut findings.found[path[path.len() - 1]] {
                Found::Posteriors(given, _) => Some((std::mem::take(given), &path[..])),
                _ => None,
            });
        let (given, path) = present.unwrap_or_else(|| {
            let given =
                if findings.is_blocked(&spellings[0]) { Given::Malformed } else { Given::Absent };
            (given, findings.best_spelling(spellings))
        });
        let candidates = (!own.is_empty()).then(|| {
            let (all, mut seen) = (actions(&own), ActionSet::default());
            own.retain(|&Candidate { action, .. }| {
                let has_entry = matches!(&given, Given::Entries(entries) if entries.has(action));
                let is_first = !seen.contains(action);
                seen.insert(action);
                is_first && !has_entry
            });
            Candidates { all, lacking: actions(&own) }.into()
        });
        let can_fill = findings.can_create(path);
        State { given, candidates, can_fill, target: Target { path, lacking: own } }
    }

    /// Adds an item of `inline`. `present` has a bit for each of the prior's keys that it has.
    pub(super) fn add_item(
        &self,
        items: &mut Inline,
        name: Option<&str>,
        (present, readings): (u64, &Readings),
        stateless: impl FnOnce(usize) -> Stateless,
        rules: &Rules,
    ) {
        let listed = name.and_then(|name| rules.actions.index_of(name));
        let action = listed.unwrap_or(rules.actions.names().len());
        items.actions.push(action);
        let mut keys = self.form.shape.keys().iter().enumerate();
        if present == 0 {
            items.stateless.push(stateless(action));
        } else if keys.all(|(index, key)| key.is_implicit || present & 1 << index != 0) {
            self.assess(Some(action), readings, rules, &mut items.entries);
        } else {
            items.is_malformed = true;
        }
    }

    /// With no items, no action is wanted: `fill` never adds one.
    fn of_items(&self, findings: &mut Findings<'_>) -> State<'_> {
        let mut state = State::from(Given::Absent);
        let mut candidates = Candidates { all: Vec::new(), lacking: Vec::new() };
        for path in &self.fields.posteriors {
            let Found::Inline(items) = &mut findings.found[path[path.len() - 1]] else { continue };
            state.given = match items.stateless.len() {
                _ if items.is_malformed => Given::Malformed,
                count if count < items.actions.len() => {
                    Given::Entries(std::mem::take(&mut items.entries).into())
                }
                _ if items.stateless.iter().any(|item| !item.nulls.is_empty()) => Given::Empty,
                _ => Given::Absent,
            };
            candidates.all = std::mem::take(&mut items.actions);
            candidates.lacking = items.stateless.iter().map(|item| item.action).collect();
            state.target.path = path;
            break;
        }
        State { candidates: Some(candidates.into()), ..state }
    }

    fn of_columns(
        &self,
        findings: &Findings<'_>,
        keys: &[StateKey],
        own: Vec<Candidate>,
        listed: &[usize],
        rules: &Rules,
    ) -> State<'_> {
        let (paths, all) = (&self.fields.columns, actions(&own));
        let wanted = if own.is_empty() { listed } else { &all };
        let columns: Vec<_> = paths
            .iter()
            .filter_map(|path| match findings.at_end(path) {
                Found::Column(column) => Some(&**column),
                _ => None,
            })
            .collect();
        let all_have = |length| columns.iter().all(|column| column.length == length);
        let has_all = columns.len() == paths.len();
        // A `null` in place of a parent stands for the columns below it.
        let is_written = |path: &Vec<NodeId>| {
            path.iter()
                .any(|&node| matches!(findings.found[node], Found::Column(_) | Found::Null(_)))
        };
        // A tensor is an item of an array that has to be there.
        let lacks_inputs = matches!(self.form.shape, Shape::Tensors(..))
            && !matches!(findings.found[paths[0][1]], Found::Object(_));
        let given = match columns.len() {
            _ if lacks_inputs || paths.iter().any(|path| findings.is_blocked(path)) => {
                Given::Malformed
            }
            0 => Given::Absent,
            // By a schema, an empty array cannot be told from an absent one.
            _ if all_have(0) && (self.fields.has_schema || paths.iter().all(is_written)) => {
                Given::Empty
            }
            _ if has_all && all_have(wanted.len()) => {
                Given::Entries(self.by_position(keys, &columns, wanted, rules).into())
            }
            _ => Given::Malformed,
        };
        let lacking = if matches!(given, Given::Entries(_)) { Vec::new() } else { own };
        State {
            given,
            candidates: (!all.is_empty())
                .then(|| Candidates { all, lacking: actions(&lacking) }.into()),
            can_fill: paths.iter().all(|path| findings.can_create(path)),
            target: Target { path: &[], lacking },
        }
    }

    fn by_position(
        &self,
        keys: &[StateKey],
        columns: &[&Column],
        wanted: &[usize],
        rules: &Rules,
    ) -> Entries {
        let mut entries = Entries::default();
        wanted.iter().for_each(|&action| entries.add_index(action));
        for position in columns.iter().filter_map(|column| column.null) {
            entries.note_null(wanted[position], true);
        }
        let Some(values) = &self.values else { return entries };
        let nodes: Vec<_> = keys.iter().map(|key| values.child(ENTRY, &key.step.key)).collect();
        for (position, &action) in wanted.iter().enumerate() {
            let mut readings = values.unread();
            for (node, column) in nodes.iter().zip(columns) {
                node.iter().for_each(|&node| readings[node] = column.readings[position]);
            }
            self.assess(Some(action), &readings, rules, &mut entries);
        }
        entries
    }
}

fn actions(candidates: &[Candidate]) -> Vec<usize> {
    candidates.iter().map(|candidate| candidate.action).collect()
}
