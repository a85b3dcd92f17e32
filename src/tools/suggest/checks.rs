//! Proposes checks of the entries' values, as comments, from the values that callers sent.

use indexmap::IndexMap;
use jiter::JsonValue;

use super::keys::{MAX_ENTRY_KEYS, MAX_TEXT_BYTES, members};
use crate::decision::codec::time;
use crate::decision::policy::Reading;
use crate::decision::policy::fold;
use crate::numbers::grouped;

/// Numbers between the years 2001 and 2286, under a key that sounds like a time, are taken for one.
const SECONDS_SINCE_1970: std::ops::Range<f64> = 1e9..1e10;
const TIME_HINTS: [&str; 5] = ["time", "updated", "date", "stamp", "ts"];
const HOUR: f64 = 3600.0;

/// What each key of the entries has held.
#[derive(Debug, Default)]
pub struct EntryValues(IndexMap<String, Spread>);

#[derive(Debug, Default)]
struct Spread {
    count: u64,
    times: u64,
    /// Numbers that are not above zero, or not finite; and of those, the ones that are zero.
    not_positive: u64,
    zeros: u64,
    least_and_most: Option<(f64, f64)>,
}

impl EntryValues {
    pub fn add(&mut self, entry: &JsonValue<'_>) {
        for (key, value) in members(entry) {
            let (number, is_time) = match value {
                JsonValue::Int(number) => (*number as f64, false),
                JsonValue::Float(number) => (*number, false),
                JsonValue::Str(text) => match time(text) {
                    Some(Reading::Time(seconds)) => (seconds, true),
                    _ => continue,
                },
                _ => continue,
            };
            let can_be_named = !key.is_empty() && !key.contains('.') && key.len() <= MAX_TEXT_BYTES;
            let has_room = self.0.len() < MAX_ENTRY_KEYS;
            match self.0.get_mut(key.as_ref()) {
                Some(spread) => spread.add(number, is_time),
                None if can_be_named && has_room => {
                    self.0.entry(key.to_string()).or_default().add(number, is_time);
                }
                None => {}
            }
        }
    }

    /// The key, its check and the evidence, for each key that nine of ten `entries` have.
    pub fn proposals(
        &self,
        entries: u64,
        action_key: Option<&String>,
    ) -> Vec<(&String, (String, String))> {
        let usual = self
            .0
            .iter()
            .filter(|(key, it)| it.count * 10 >= entries * 9 && action_key != Some(key));
        usual.filter_map(|(key, it)| Some((key, it.proposal(key)?))).collect()
    }
}

impl Spread {
    fn add(&mut self, number: f64, is_time: bool) {
        self.count += 1;
        self.times += u64::from(is_time);
        self.not_positive += u64::from(!(number.is_finite() && number > 0.0));
        self.zeros += u64::from(number == 0.0);
        if number.is_finite() {
            let (least, most) = self.least_and_most.unwrap_or((number, number));
            self.least_and_most = Some((least.min(number), most.max(number)));
        }
    }

    /// The check and its evidence. A value in a hundred may be the very fault that it would catch.
    fn proposal(&self, key: &str) -> Option<(String, String)> {
        let (least, most) = self.least_and_most?;
        let sounds_like_a_time = TIME_HINTS.iter().any(|hint| fold(key).contains(hint));
        if self.times * 2 > self.count || sounds_like_a_time && SECONDS_SINCE_1970.contains(&most) {
            let hours = (most - least) / HOUR;
            let age = (hours * 2.0).ceil().clamp(1.0, 24.0 * 365.0);
            return Some((
                format!("max_age: {age}h"),
                format!("ASSUMED: the times span {hours:.1} h"),
            ));
        }
        let is_rare = |count: u64| count * 100 <= self.count;
        let check = if is_rare(self.not_positive) {
            "above: 0"
        } else if is_rare(self.not_positive - self.zeros) {
            "min: 0"
        } else {
            ""
        };
        Some((check.into(), format!("{} values from {least:?} to {most:?}", grouped(self.count))))
    }
}
