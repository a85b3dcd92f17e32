//! The commonest of an unbounded set of names, in bounded memory.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

const KEPT: usize = 16;
const SHOWN: usize = 5;
const MAX_NAME_BYTES: usize = 128;

/// Misra and Gries's summary. Counts are exact for up to 16 names. With more, each is too low by
/// at most a seventeenth of the total, so a name with a larger share is never lost.
#[derive(Debug, Clone, Default)]
pub struct Commonest(Vec<Counted>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Counted {
    pub name: CompactString,
    pub count: u64,
}

impl Commonest {
    pub fn add(&mut self, name: &str, count: u64) {
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        if let Some(known) = self.0.iter_mut().find(|known| known.name == name) {
            known.count += count;
            return;
        }
        self.0.push(Counted { name: name.into(), count });
        if self.0.len() > KEPT {
            let least = self.0.iter().map(|it| it.count).min().unwrap_or(0);
            self.0.iter_mut().for_each(|it| it.count -= least);
            self.0.retain(|it| it.count > 0);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|it| self.add(&it.name, it.count));
    }

    /// Largest first.
    pub fn top(&self) -> Vec<Counted> {
        let mut top = self.0.clone();
        top.sort_by_key(|it| std::cmp::Reverse(it.count));
        top.truncate(SHOWN);
        top
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_common_name_outlasts_any_number_of_rare_ones() {
        let mut names = Commonest::default();
        for number in 0..10_000 {
            names.add(&if number % 5 == 4 { "ads".into() } else { number.to_string() }, 1);
        }
        let first = &names.top()[0];
        assert!(first.name == "ads" && (2000 - 10_000 / 17..=2000).contains(&first.count));
        assert!(names.0.len() <= KEPT);
    }
}
