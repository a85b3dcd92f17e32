//! What a scan's findings amount to for the posteriors, in each shape and whatever the format.

use std::mem::take;

use hashbrown::HashSet;

use super::findings::{Candidate, Column, Findings, Found, Row};
use super::shape::Shape;
use super::spec::Spec;
use super::tree::{NodeId, Role};
use super::values::ENTRY;
use crate::decision::policy::{
    ActionSet, Actions, Candidates, Entries, Given, Rules, Unlisted, fold,
};

/// One request's posteriors. [`Facts`](crate::decision::policy::Facts) says what the fields mean.
pub struct Posteriors<'s> {
    pub given: Given,
    pub candidates: Option<Box<Candidates>>,
    pub can_fill: bool,
    pub has_other_spelling: bool,
    pub target: Target<'s>,
}

/// Where `fill` writes, and for whom.
#[derive(Default)]
pub struct Target<'s> {
    /// The spelling of the posteriors that the service will read. It is empty for columns.
    pub path: &'s [NodeId],
    /// The request's own candidates that have no posteriors.
    pub lacking: Vec<Candidate>,
}

impl From<Given> for Posteriors<'_> {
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

pub struct PosteriorsReader<'s> {
    pub spec: &'s Spec,
    pub rules: &'s Rules,
    pub row: Row,
}

impl<'s> PosteriorsReader<'s> {
    /// It takes what it needs out of `findings`, but for what a later row needs too.
    pub fn read(&self, findings: &mut Findings<'_>, variant: Option<&str>) -> Posteriors<'s> {
        let Some(own) = self.own_candidates(findings) else { return Given::Malformed.into() };
        match &self.spec.form.shape {
            Shape::Map | Shape::List => self.of_entries(findings, own),
            Shape::Inline(_) => self.of_items(findings),
            Shape::Columns(_) | Shape::Tensors(..) => {
                self.of_columns(findings, own, self.rules.find(variant).required.indices())
            }
            Shape::None => Given::Absent.into(),
        }
    }

    /// The candidates under the first spelling that has any. Gives nothing if they are not an array of
    /// names.
    fn own_candidates(&self, findings: &mut Findings<'_>) -> Option<Vec<Candidate>> {
        for path in &self.spec.keys.candidates {
            let is_a_tensor = findings.tree()[path[1]].role == Role::Inputs;
            match findings.found_mut(path[path.len() - 1]) {
                Found::Candidates(own) if own.is_empty() => {}
                Found::Candidates(own) if self.row.count == 1 => return Some(take(own)),
                Found::Candidates(own) if is_a_tensor => {
                    return Some(own[self.row.part_of(own.len())?].to_vec());
                }
                // Candidates outside the tensors are those of every row.
                Found::Candidates(own) => return Some(own.clone()),
                Found::Other => return None,
                _ => {}
            }
        }
        Some(Vec::new())
    }

    /// The entries of the first spelling that the body has, or else where they would go.
    fn take_entries(&self, findings: &mut Findings<'_>) -> (Given, &'s [NodeId]) {
        let spellings = &self.spec.keys.posteriors;
        for path in spellings {
            if let Found::Posteriors(given, _) = findings.found_mut(path[path.len() - 1]) {
                return (take(given), path);
            }
        }
        let given =
            if findings.is_blocked(&spellings[0]) { Given::Malformed } else { Given::Absent };
        (given, findings.best_spelling(spellings))
    }

    fn of_entries(&self, findings: &mut Findings<'_>, mut own: Vec<Candidate>) -> Posteriors<'s> {
        let (mut given, path) = self.take_entries(findings);
        if let (Given::Entries(entries), Some(unlisted)) = (&mut given, findings.unlisted())
            && matches!(self.spec.form.shape, Shape::Map)
            && self.spec.form.candidates.is_some()
            && !self.spec.keys.has_schema
        {
            note_misspelled_candidates(entries, &own, unlisted, &self.rules.actions);
        }
        let mut candidates = None;
        if !own.is_empty() {
            let all = actions(&own);
            let mut seen = ActionSet::default();
            own.retain(|&Candidate { action, .. }| {
                let has_entry = matches!(&given, Given::Entries(entries) if entries.has(action));
                let is_first = !seen.contains(action);
                seen.insert(action);
                is_first && !has_entry
            });
            candidates = Some(Box::new(Candidates { all, lacking: actions(&own) }));
        }
        Posteriors {
            given,
            candidates,
            can_fill: findings.can_create(path),
            has_other_spelling: findings.is_misspelled(path),
            target: Target { path, lacking: own },
        }
    }

    /// With no items, no action is wanted: `fill` never adds one.
    fn of_items(&self, findings: &mut Findings<'_>) -> Posteriors<'s> {
        let mut posteriors = Posteriors::from(Given::Absent);
        let mut candidates = Candidates { all: Vec::new(), lacking: Vec::new() };
        for path in &self.spec.keys.posteriors {
            let Found::Inline(items) = findings.found_mut(path[path.len() - 1]) else { continue };
            if items.is_malformed {
                posteriors.given = Given::Malformed;
            } else if items.stateless.len() < items.actions.len() {
                posteriors.given = Given::Entries(take(&mut items.entries).into());
            } else if items.stateless.iter().any(|item| !item.nulls.is_empty()) {
                posteriors.given = Given::Empty;
            }
            candidates.all = take(&mut items.actions);
            candidates.lacking = items.stateless.iter().map(|item| item.action).collect();
            posteriors.has_other_spelling = items.is_misspelled;
            posteriors.target.path = path;
            break;
        }
        posteriors.candidates = Some(candidates.into());
        posteriors
    }

    fn of_columns(
        &self,
        findings: &Findings<'_>,
        own: Vec<Candidate>,
        listed: &[usize],
    ) -> Posteriors<'s> {
        let paths = &self.spec.keys.columns;
        let all = actions(&own);
        let given = self.given_in_columns(findings, if own.is_empty() { listed } else { &all });
        let lacking = if matches!(given, Given::Entries(_)) { Vec::new() } else { own };
        let mut candidates = None;
        if !all.is_empty() {
            candidates = Some(Box::new(Candidates { all, lacking: actions(&lacking) }));
        }
        Posteriors {
            given,
            candidates,
            can_fill: paths.iter().all(|path| findings.can_create(path)),
            has_other_spelling: paths.iter().any(|path| findings.is_misspelled(path)),
            target: Target { path: &[], lacking },
        }
    }

    fn given_in_columns(&self, findings: &Findings<'_>, wanted: &[usize]) -> Given {
        let paths = &self.spec.keys.columns;
        // A tensor is an item of an array that has to be there.
        let lacks_inputs = matches!(self.spec.form.shape, Shape::Tensors(..))
            && !matches!(findings.found(paths[0][1]), Found::Object(_));
        if lacks_inputs || paths.iter().any(|path| findings.is_blocked(path)) {
            return Given::Malformed;
        }
        let mut columns = Vec::new();
        for path in paths {
            if let Found::Column(column) = findings.at_end(path) {
                columns.push(&**column);
            }
        }
        let all_have = |length| columns.iter().all(|column| column.length == length);
        // A `null` in place of a parent stands for the columns below it.
        let is_written = |path: &Vec<NodeId>| {
            path.iter()
                .any(|&node| matches!(findings.found(node), Found::Column(_) | Found::Null(_)))
        };
        if columns.is_empty() {
            Given::Absent
        } else if all_have(0) && (self.spec.keys.has_schema || paths.iter().all(is_written)) {
            // By a schema, an empty array cannot be told from an absent one.
            Given::Empty
        } else if columns.len() == paths.len() && all_have(wanted.len() * self.row.count) {
            Given::Entries(self.by_position(&columns, wanted).into())
        } else {
            Given::Malformed
        }
    }

    fn by_position(&self, columns: &[&Column], wanted: &[usize]) -> Entries {
        let start = self.row.index * wanted.len();
        let mut entries = Entries::default();
        for &action in wanted {
            entries.add_index(action);
        }
        for column in columns {
            let first_null = column.nulls.get(column.nulls.partition_point(|&null| null < start));
            if let Some(&action) = first_null.and_then(|null| wanted.get(null - start)) {
                entries.note_null(action, true);
            }
        }
        let Some(values) = &self.spec.values else { return entries };
        let keys = self.spec.form.shape.keys();
        let nodes: Vec<_> = keys.iter().map(|key| values.child(ENTRY, &key.step.key)).collect();
        for (position, &action) in wanted.iter().enumerate() {
            let mut readings = values.unread();
            for (node, column) in nodes.iter().zip(columns) {
                if let Some(node) = *node {
                    readings[node] = column.readings[start + position];
                }
            }
            self.spec.assess(Some(action), &readings, self.rules, &mut entries);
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
    let unrequired = unlisted.iter().filter(|&(_, action)| !candidates.contains(action));
    let unrequired: HashSet<String> = unrequired.map(|(name, _)| fold(name)).collect();
    if unrequired.is_empty() {
        return;
    }
    for name in &unrequired {
        for &action in actions.spelled_like(name) {
            entries.note_misspelled(action);
        }
    }
    for (name, action) in unlisted.iter() {
        if candidates.contains(action) && unrequired.contains(&fold(name)) {
            entries.note_misspelled(action);
        }
    }
}

fn actions(candidates: &[Candidate]) -> Vec<usize> {
    candidates.iter().map(|candidate| candidate.action).collect()
}
