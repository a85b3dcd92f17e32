//! The actions that a rule requires, against those that a request has.

use std::borrow::Cow;

use super::actions::ActionSet;
use super::{Actions, Entries, Name};

/// The actions that complete posteriors have, in config order.
#[derive(Debug)]
pub struct Required {
    indices: Vec<usize>,
    /// Their names joined by commas, made once because most requests lack them all.
    all: String,
    /// These, and the optional ones.
    known: ActionSet,
}

impl Required {
    pub fn new(names: &[Name], optional: &[Name], actions: &mut Actions) -> Self {
        let indices: Vec<usize> = names.iter().map(|name| actions.insert(name)).collect();
        let mut known = ActionSet::default();
        names.iter().chain(optional).for_each(|name| known.insert(actions.insert(name)));
        Self { all: join(&indices, actions), indices, known }
    }

    /// The first action of `entries` that the route does not know, or else only another rule does.
    pub fn unknown_in(&self, entries: Entries, actions: &Actions) -> Option<String> {
        let of_another = || entries.named.first_outside(&self.known);
        entries.unknown.or_else(|| Some(actions.name(of_another()?).to_string()))
    }

    pub fn indices(&self) -> &[usize] {
        &self.indices
    }

    pub fn lacking_in(&self, entries: &Entries) -> Vec<usize> {
        self.indices.iter().copied().filter(|&index| !entries.named.contains(index)).collect()
    }

    /// The names of `some` of these actions, joined by commas.
    pub fn joined(&self, some: &[usize], actions: &Actions) -> Cow<'_, str> {
        match some.len() {
            0 => "".into(),
            count if count == self.indices.len() => self.all.as_str().into(),
            _ => join(some, actions).into(),
        }
    }
}

/// The listed ones among a request's own actions in config order, joined by commas, and then
/// `_other` if there are any others. Also gives how many of those there are.
pub fn joined_candidates(some: &[usize], actions: &Actions) -> (String, usize) {
    let mut listed: Vec<_> =
        some.iter().copied().filter(|&it| it < actions.names().len()).collect();
    let unlisted = some.len() - listed.len();
    listed.sort_unstable();
    listed.dedup();
    if unlisted > 0 {
        // Any index past the listed actions is named `_other`.
        listed.push(usize::MAX);
    }
    (join(&listed, actions), unlisted)
}

fn join(indices: &[usize], actions: &Actions) -> String {
    indices.iter().map(|&index| actions.name(index).to_string()).collect::<Vec<_>>().join(",")
}
