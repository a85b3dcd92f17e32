//! The actions that a route knows.

use std::fmt;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::spelling::fold;

/// The most required actions that a rule may have.
pub const MAX_ACTIONS: usize = 256;
/// What the candidates are called that the config does not list.
pub const OTHER_ACTION: &str = "_other";

/// A string or an integer. Names compare as text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(transform = string_or_integer)]
pub enum Name {
    Text(String),
    Integer(i64),
}

fn string_or_integer(schema: &mut schemars::Schema) {
    *schema = schemars::json_schema!({"type": ["string", "integer"]});
}

impl Name {
    /// Whether an action of this name can be listed in the `sordino-missing` header.
    pub fn is_fit_for_action(name: &str) -> bool {
        !name.is_empty()
            && name.trim() == name
            && !name.contains(|c: char| c == ',' || c.is_control())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Integer(number) => number.fmt(f),
        }
    }
}

/// Every action that a route names. The rest of the program refers to one by its index here.
#[derive(Debug, Default)]
pub struct Actions {
    names: Vec<Name>,
    indices: hashbrown::HashMap<String, usize>,
    /// The indices of the actions, by their names without case and separators.
    by_folded_name: hashbrown::HashMap<String, Vec<usize>>,
}

impl Actions {
    /// Adds the action unless it is there already, and gives its index.
    pub fn insert(&mut self, name: &Name) -> usize {
        *self.indices.entry(name.to_string()).or_insert_with(|| {
            self.by_folded_name.entry(fold(&name.to_string())).or_default().push(self.names.len());
            self.names.push(name.clone());
            self.names.len() - 1
        })
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.indices.get(name).copied()
    }

    /// The actions whose names differ from this one at most by case, `_` and `-`.
    pub fn spelled_like(&self, name: &str) -> &[usize] {
        self.by_folded_name.get(&fold(name)).map_or(&[], Vec::as_slice)
    }

    /// An action that only a request names is `_other`, since a caller's text is in no header or label.
    pub fn name(&self, index: usize) -> &Name {
        static UNLISTED: LazyLock<Name> = LazyLock::new(|| Name::Text(OTHER_ACTION.into()));
        self.names.get(index).unwrap_or(&UNLISTED)
    }

    /// In the order of their indices.
    pub fn names(&self) -> &[Name] {
        &self.names
    }
}

/// A set of indices into [`Actions`].
#[derive(Debug, Default)]
pub struct ActionSet(SmallVec<[u64; 2]>);

impl ActionSet {
    pub fn insert(&mut self, index: usize) {
        while self.0.len() <= index / 64 {
            self.0.push(0);
        }
        self.0[index / 64] |= 1 << (index % 64);
    }

    pub fn remove(&mut self, index: usize) {
        if let Some(bits) = self.0.get_mut(index / 64) {
            *bits &= !(1 << (index % 64));
        }
    }

    /// Nothing has ever been inserted.
    pub fn is_unused(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first_outside(&self, other: &Self) -> Option<usize> {
        for (word, bits) in self.0.iter().enumerate() {
            let outside = bits & !other.0.get(word).unwrap_or(&0);
            if outside != 0 {
                return Some(word * 64 + outside.trailing_zeros() as usize);
            }
        }
        None
    }

    pub fn contains(&self, index: usize) -> bool {
        self.0.get(index / 64).is_some_and(|bits| bits & (1 << (index % 64)) != 0)
    }
}

impl FromIterator<usize> for ActionSet {
    fn from_iter<I: IntoIterator<Item = usize>>(indices: I) -> Self {
        let mut set = Self::default();
        indices.into_iter().for_each(|index| set.insert(index));
        set
    }
}
