//! What a rule does about the fields that its `defaults`, `drop` and `required` name.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};
use std::sync::Arc;

/// The most fields that one route and its rules may name under those three keys.
pub const MAX_FIELDS: usize = u64::BITS as usize;

/// Some of a route's named fields, by their indices.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FieldSet(u64);

impl FieldSet {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, field: usize) -> bool {
        self.0 & (1 << field) != 0
    }

    pub fn insert(&mut self, field: usize) {
        self.0 |= 1 << field;
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        let used = (u64::BITS - self.0.leading_zeros()) as usize;
        (0..used).filter(move |&field| self.contains(field))
    }
}

impl FromIterator<usize> for FieldSet {
    fn from_iter<I: IntoIterator<Item = usize>>(fields: I) -> Self {
        let mut set = Self::default();
        for field in fields {
            set.insert(field);
        }
        set
    }
}

impl BitAnd for FieldSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for FieldSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for FieldSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl Sub for FieldSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// What one request has of the named fields. With a `*`, one item is enough for each of these.
#[derive(Debug, Clone, Copy, Default)]
pub struct FieldFacts {
    /// They are absent or null.
    pub absent: FieldSet,
    /// They are absent, and a default could be added without replacing anything.
    pub settable: FieldSet,
    /// They are present, and could be removed.
    pub droppable: FieldSet,
}

impl BitOrAssign for FieldFacts {
    fn bitor_assign(&mut self, other: Self) {
        self.absent |= other.absent;
        self.settable |= other.settable;
        self.droppable |= other.droppable;
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FieldEdits {
    /// They get their default.
    pub set: FieldSet,
    /// Which of the route's tables has those values. It is 0 if none is set.
    pub table: usize,
    pub dropped: FieldSet,
}

impl FieldEdits {
    pub fn new(set: FieldSet, table: usize, dropped: FieldSet) -> Self {
        Self { set, table: if set.is_empty() { 0 } else { table }, dropped }
    }

    pub fn is_empty(self) -> bool {
        self.set.is_empty() && self.dropped.is_empty()
    }

    pub fn within(self, fields: FieldSet) -> Self {
        Self::new(self.set & fields, self.table, self.dropped & fields)
    }

    pub fn without(self, fields: FieldSet) -> Self {
        Self::new(self.set - fields, self.table, self.dropped - fields)
    }
}

#[derive(Debug, Default)]
pub struct FieldRules {
    /// The names of all the route's named fields, as the config has them.
    pub names: Arc<[Arc<str>]>,
    /// The edits of a request to which all of them apply.
    pub edits: FieldEdits,
    pub required: FieldSet,
}

impl FieldRules {
    pub fn edits_for(&self, facts: FieldFacts) -> FieldEdits {
        let FieldEdits { set, table, dropped } = self.edits;
        FieldEdits::new(set & facts.settable, table, dropped & facts.droppable)
    }

    pub fn names_of(&self, fields: FieldSet) -> impl Iterator<Item = &Arc<str>> {
        fields.iter().map(|field| &self.names[field])
    }
}
