//! What the fields that a scan has found amount to, for each shape and whatever the format.

use hashbrown::HashSet;

use super::Codec;
use super::fields::{NodeId, Role};
use super::findings::{Candidate, Column, Findings, Found, Inline, Row, Stateless};
use super::shape::Shape;
use super::values::{ENTRY, Readings};
use crate::policy::{ActionSet, Actions, Candidates, Entries, Given, Rules, Unlisted, fold};

/// One request's posteriors.
pub(super) struct State<'c> {
    pub(super) given: Given,
    pub(super) candidates: Option<Box<Candidates>>,
    pub(super) can_fill: bool,
    pub(super) has_other_spelling: bool,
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
        Self {
            given,
            candidates: None,
            can_fill: true,
            has_other_spelling: false,
            target: Target::default(),
        }
    }
}

impl Codec {
    pub(super) fn state(
        &self,
        findings: &mut Findings<'_>,
        variant: Option<&str>,
        rules: &Rules,
        row: Row,
    ) -> State<'_> {
        let Some(own) = self.own_candidates(findings, row) else { return Given::Malformed.into() };
        match &self.form.shape {
            Shape::Map | Shape::List => self.of_entries(findings, own, rules),
            Shape::Inline(_) => self.of_items(findings),
            Shape::Columns(_) | Shape::Tensors(..) => {
                self.of_columns(findings, own, rules.find(variant).required.indices(), rules, row)
            }
            Shape::None => Given::Absent.into(),
        }
    }

    /// Those of the first spelling that has any. Gives nothing if they are no array of names.
    fn own_candidates(&self, findings: &mut Findings<'_>, row: Row) -> Option<Vec<Candidate>> {
        for path in &self.fields.candidates {
            let is_a_tensor = findings.tree[path[1]].role == Role::Inputs;
            match &mut findings.found[path[path.len() - 1]] {
                Found::Candidates(own) if own.is_empty() => {}
                Found::Candidates(own) if row.count == 1 => return Some(std::mem::take(own)),
                Found::Candidates(own) if is_a_tensor => {
                    return Some(own[row.part_of(own.len())?].to_vec());
                }
                // Candidates outside the tensors are those of every row.
                Found::Candidates(own) => return Some(own.clone()),
                Found::Other => return None,
                _ => {}
            }
        }
        Some(Vec::new())
    }

    fn of_entries(
        &self,
        findings: &mut Findings<'_>,
        mut own: Vec<Candidate>,
        rules: &Rules,
    ) -> State<'_> {
        let spellings = &self.fields.posteriors;
        let present =
            spellings.iter().find_map(|path| match &mut findings.found[path[path.len() - 1]] {
                Found::Posteriors(given, _) => Some((std::mem::take(given), &path[..])),
                _ => None,
            });
        let (mut given, path) = present.unwrap_or_else(|| {
            let given =
                if findings.is_blocked(&spellings[0]) { Given::Malformed } else { Given::Absent };
            (given, findings.best_spelling(spellings))
        });
        if let (Given::Entries(entries), Some(unlisted)) = (&mut given, &findings.unlisted)
            && matches!(self.form.shape, Shape::Map)
            && !self.fields.has_schema
        {
            note_misspelled_candidates(entries, &own, unlisted, &rules.actions);
        }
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
        let has_other_spelling = findings.is_misspelled(path);
        State {
            given,
            candidates,
            can_fill,
            has_other_spelling,
            target: Target { path, lacking: own },
        }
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
            state.has_other_spelling = items.is_misspelled;
            state.target.path = path;
            break;
        }
        State { candidates: Some(candidates.into()), ..state }
    }

    fn of_columns(
        &self,
        findings: &Findings<'_>,
        own: Vec<Candidate>,
        listed: &[usize],
        rules: &Rules,
        row: Row,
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
            _ if has_all && all_have(wanted.len() * row.count) => Given::Entries(
                self.by_position(&columns, wanted, row.index * wanted.len(), rules).into(),
            ),
            _ => Given::Malformed,
        };
        let lacking = if matches!(given, Given::Entries(_)) { Vec::new() } else { own };
        State {
            given,
            candidates: (!all.is_empty())
                .then(|| Candidates { all, lacking: actions(&lacking) }.into()),
            can_fill: paths.iter().all(|path| findings.can_create(path)),
            has_other_spelling: paths.iter().any(|path| findings.is_misspelled(path)),
            target: Target { path: &[], lacking },
        }
    }

    /// `start` is the position of the first wanted action in each column.
    fn by_position(
        &self,
        columns: &[&Column],
        wanted: &[usize],
        start: usize,
        rules: &Rules,
    ) -> Entries {
        let mut entries = Entries::default();
        wanted.iter().for_each(|&action| entries.add_index(action));
        for column in columns {
            let first_null = column.nulls.get(column.nulls.partition_point(|&null| null < start));
            if let Some(&action) = first_null.and_then(|null| wanted.get(null - start)) {
                entries.note_null(action, true);
            }
        }
        let keys = self.form.shape.keys();
        let Some(values) = &self.values else { return entries };
        let nodes: Vec<_> = keys.iter().map(|key| values.child(ENTRY, &key.step.key)).collect();
        for (position, &action) in wanted.iter().enumerate() {
            let mut readings = values.unread();
            for (node, column) in nodes.iter().zip(columns) {
                node.iter().for_each(|&node| readings[node] = column.readings[start + position]);
            }
            self.assess(Some(action), &readings, rules, &mut entries);
        }
        entries
    }
}

/// Notes each action that a key of the map stands for in another spelling. A key that is itself a
/// candidate is an action of its own.
fn note_misspelled_candidates(
    entries: &mut Entries,
    own: &[Candidate],
    unlisted: &Unlisted,
    actions: &Actions,
) {
    let candidates: ActionSet = own.iter().map(|candidate| candidate.action).collect();
    let strangers = unlisted.iter().filter(|&(_, action)| !candidates.contains(action));
    let strangers: HashSet<String> = strangers.map(|(name, _)| fold(name)).collect();
    for name in &strangers {
        for &action in actions.spelled_like(name) {
            entries.note_misspelled(action);
        }
    }
    for (name, action) in unlisted.iter().filter(|_| !strangers.is_empty()) {
        if candidates.contains(action) && strangers.contains(&fold(name)) {
            entries.note_misspelled(action);
        }
    }
}

fn actions(candidates: &[Candidate]) -> Vec<usize> {
    candidates.iter().map(|candidate| candidate.action).collect()
}
