//! The line of each key in a YAML document.

use std::collections::HashMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

/// A document's keys and list items, each with its line.
#[derive(Debug, Default)]
pub struct Outline(HashMap<String, (u64, Outline)>);

impl Outline {
    /// What is below `key`.
    pub fn take(&mut self, key: &str) -> Self {
        self.0.remove(key).map(|(_, below)| below).unwrap_or_default()
    }

    /// The line of the last key of `path` that the document has.
    pub fn line(&self, path: &[&str]) -> Option<u64> {
        let (line, below) = self.0.get(*path.first()?)?;
        below.line(&path[1..]).or(Some(*line))
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Outline::default())
    }
}

macro_rules! scalars {
    ($($visit:ident($($value:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML")
    }

    scalars!(visit_unit(), visit_none(), visit_bool(bool), visit_str(&str));
    scalars!(visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.insert(self.0.len().to_string(), (item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((key, below)) = members.next_entry::<Spanned<String>, Self>()? {
            self.0.insert(key.value, (key.referenced.line(), below));
        }
        Ok(self)
    }
}
