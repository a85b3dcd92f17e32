//! The forms that posteriors take, and what `fill` has ready to write for each.

use super::format::{Encoded, Format};
use super::layout::Step;
use super::naming::Naming;
use super::values::Leaf;
use super::wire::WireField;

#[derive(Debug)]
pub enum Shape {
    /// `{"pod_1": {"alpha": 1}}`
    Map,
    /// `[{"action": "pod_1", "alpha": 1}]`
    List,
    /// `[{"id": "a", "alpha": 1}, {"id": "b"}]`: each item is an action, with these keys or without.
    Inline(Vec<StateKey>),
    /// `{"alphas": [1, 3]}`: an array for each of these keys, in the order of the actions.
    Columns(Vec<StateKey>),
    /// The same as named items of `inputs`.
    Tensors(Vec<StateKey>, Tensor),
    /// The route judges no posteriors, and only has named fields.
    None,
}

impl Shape {
    /// The prior's keys, for the shapes that keep them apart.
    pub fn keys(&self) -> &[StateKey] {
        match self {
            Self::Inline(keys) | Self::Columns(keys) | Self::Tensors(keys, _) => keys,
            Self::Map | Self::List | Self::None => &[],
        }
    }

    pub fn has_columns(&self) -> bool {
        matches!(self, Self::Columns(_) | Self::Tensors(..))
    }
}

/// What a route's posteriors are like.
#[derive(Debug)]
pub struct Form {
    pub shape: Shape,
    /// How an entry, or an item of `inline`, names its action.
    pub naming: Naming,
    /// Present if the route has `fields.candidates`.
    pub candidates: Option<Naming>,
    /// An inline item with no state may have proto3's zeros, and the route does not overwrite those.
    pub may_hold_zeros: bool,
}

impl Form {
    /// Whether a request says itself which actions it needs.
    pub fn has_own_actions(&self) -> bool {
        self.candidates.is_some() || matches!(self.shape, Shape::Inline(_))
    }
}

/// One key of the prior.
#[derive(Debug)]
pub struct StateKey {
    /// With a schema, its field is the item's, or the column.
    pub step: Step,
    /// What comes before its value in JSON: the key with its colon, or a tensor's name.
    pub label: String,
    pub wire: Option<WireField>,
    /// With a schema, the type of a column's numbers.
    pub leaf: Option<Leaf>,
    /// The service reads a zero where it is left out.
    pub is_implicit: bool,
}

impl StateKey {
    /// `name` is the key as the body has it.
    pub fn new(step: Step, name: &str) -> Self {
        let field = step.field.as_ref();
        Self {
            label: serde_json::Value::from(name).to_string(),
            wire: field.map(WireField::of),
            leaf: field.and_then(Leaf::of_element),
            is_implicit: field.is_some_and(|field| !field.supports_presence()),
            step,
        }
    }

    pub fn is(&self, key: &str) -> bool {
        key == self.step.key || Some(key) == self.step.other_spelling()
    }
}

/// What `fill` says of a tensor beside its name and its data.
#[derive(Debug)]
pub struct Tensor {
    pub datatype: String,
    /// One of these is -1, for the number of actions.
    pub shape: Vec<i64>,
}

impl Tensor {
    /// Several rows take the place of a leading 1 in the shape, or else come before it.
    pub fn shape_for(&self, rows: usize, actions: usize) -> Vec<usize> {
        let mut sizes: Vec<_> =
            self.shape.iter().map(|&size| if size < 0 { actions } else { 1 }).collect();
        if self.shape[0] == 1 {
            sizes[0] = rows;
        } else if rows > 1 {
            sizes.insert(0, rows);
        }
        sizes
    }
}

/// What `fill` writes for one action. It is empty where nothing fills.
#[derive(Debug, Default)]
pub struct Prior {
    /// The whole entry of a map or a list, under the name that the config has.
    pub named: Encoded,
    /// For a map or a list, that entry without its name. Otherwise the value of each [`StateKey`].
    pub parts: Vec<Encoded>,
}

impl Prior {
    /// About the bytes that it adds to a body.
    pub fn size(&self, format: Format) -> usize {
        let parts = self.parts.iter().map(|part| part.bytes(format).len() + 1).sum();
        (self.named.bytes(format).len() + 1).max(parts)
    }
}

#[derive(Debug, Default)]
pub struct Priors {
    /// The prior of each action that the config lists, at that action's index.
    pub listed: Vec<Prior>,
    /// For an action that only a request names.
    pub unlisted: Prior,
}

impl Priors {
    pub fn of(&self, action: usize) -> &Prior {
        self.listed.get(action).unwrap_or(&self.unlisted)
    }
}
