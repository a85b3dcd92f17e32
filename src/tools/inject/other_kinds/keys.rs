//! Tells what a part of an object is about by the words in its key.

use serde_json::Value;

use crate::tools::inject::object::entries;

/// Words for scrapes and health checks. Those go on working on the app's own port.
pub const MONITORING: [&str; 5] = ["monitor", "scrape", "metric", "health", "prometheus"];

/// Whether a key or a kind has one of these words in it, in any letter case.
pub fn has_any(key: &str, words: &[&str]) -> bool {
    let key = key.to_lowercase();
    words.iter().any(|word| key.contains(word))
}

pub fn is_egress(key: &str) -> bool {
    key.starts_with("egress")
}

/// Every value at any depth, with its key. The items of a list have that list's key.
pub fn all_members<'v>(
    value: &'v Value,
    is_skipped: &dyn Fn(&str) -> bool,
) -> Vec<(&'v str, &'v Value)> {
    let mut found = Vec::new();
    let mut pending = vec![("", value)];
    while let Some((key, value)) = pending.pop() {
        if let Value::Array(items) = value {
            pending.extend(items.iter().map(|item| (key, item)));
            continue;
        }
        found.push((key, value));
        for (key, member) in entries(value) {
            if !is_skipped(key) {
                pending.push((key, member));
            }
        }
    }
    found
}
