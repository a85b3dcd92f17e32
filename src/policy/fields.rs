//! Which of a route's other fields a rule sets, where a request lacks them.

/// The most fields that the `defaults` of one route and its rules may name.
pub const MAX_DEFAULTS: usize = 32;

/// Some of a route's fields with defaults, by their indices.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FieldSet(u32);

impl FieldSet {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        let used = (u32::BITS - self.0.leading_zeros()) as usize;
        (0..used).filter(move |field| self.0 & 1 << field != 0)
    }
}

impl FromIterator<usize> for FieldSet {
    fn from_iter<I: IntoIterator<Item = usize>>(fields: I) -> Self {
        Self(fields.into_iter().fold(0, |bits, field| bits | 1 << field))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Defaults {
    pub fields: FieldSet,
    /// Which of the route's tables has their values.
    pub table: usize,
}

impl Defaults {
    pub fn is_empty(self) -> bool {
        self.fields.is_empty()
    }

    pub(super) fn among(self, unset: FieldSet) -> Self {
        Self { fields: FieldSet(self.fields.0 & unset.0), ..self }
    }
}
