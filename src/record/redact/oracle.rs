//! What must hold of redacted JSON, with `serde_json` as the oracle. The fuzz target shares it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::walk::Walk;
use super::{Place, Redactor, json, secrets};
use crate::policy::{below, fold};

const PATH: &str = "a.b";

/// Panics unless the result is the input with stand-ins at `a.b` and for secrets, and nothing else
/// changed. Says whether it could be redacted.
pub fn check(input: &[u8]) -> bool {
    let redactor = Redactor::new(vec![Place(PATH.into())], Vec::new(), b"a key");
    let Some(redacted) = json::redact(input, &mut Walk::new(&redactor, None)) else { return false };
    if let (Ok(before), Ok(after)) =
        (serde_json::from_slice(input), serde_json::from_slice(&redacted))
    {
        compare(&before, &after, Some(PATH), &mut BTreeMap::new());
    }
    assert!(json::redact(&redacted, &mut Walk::new(&redactor, None)).is_some(), "JSON stays JSON");
    true
}

/// `path` is what is left to follow; it is empty where values go. `originals` has the original of
/// each string's stand-in.
fn compare(
    before: &Value,
    after: &Value,
    path: Option<&str>,
    originals: &mut BTreeMap<String, String>,
) {
    match (before, after) {
        (Value::Array(before), Value::Array(after)) if before.len() == after.len() => {
            before.iter().zip(after).for_each(|(a, b)| compare(a, b, path, originals));
        }
        // A stand-in for a key may be the same as a name beside it.
        (Value::Object(before), Value::Object(after))
            if path == Some("") && before.len() > after.len() => {}
        (Value::Object(before), Value::Object(after)) if before.len() == after.len() => {
            for ((key, before), (key_after, after)) in before.iter().zip(after) {
                assert!(key == key_after || path == Some(""));
                let goes = path == Some("") || secrets::is_named_by(&fold(key));
                let rest = if goes { Some("") } else { path.and_then(|path| below(path, key)) };
                compare(before, after, rest, originals);
            }
        }
        (Value::String(before), Value::String(after)) if path == Some("") => {
            assert_eq!(before.chars().count(), after.chars().count());
            assert!(
                before != after
                    || !before.contains(|it: char| it.is_ascii_lowercase() && it != 'e')
            );
            assert_eq!(originals.entry(after.clone()).or_insert(before.clone()), before);
        }
        (Value::String(before), Value::String(_))
            if secrets::is_mentioned_in(before.as_bytes()) => {}
        (Value::Number(_), Value::Number(_)) | (Value::Bool(_), Value::Bool(false))
            if path == Some("") => {}
        _ => assert_eq!(before, after),
    }
}

#[test]
fn any_nesting_of_the_paths_keys_and_of_secrets_is_redacted_and_the_rest_is_kept() {
    fn value(random: &mut fastrand::Rng, depth: u8) -> String {
        let keys = ["a", "b", "A", "\\u0062", "a.b", "c", "apiKey"];
        let leaves = ["\"hidden\"", "\"17\"", "-3", "1e3", "true", "null"];
        let (kind, length) = (random.u8(..4), random.usize(..4));
        let members = (0..length).map(|_| match kind {
            0 => value(random, depth - 1),
            _ => format!("\"{}\": {}", keys[random.usize(..keys.len())], value(random, depth - 1)),
        });
        match kind {
            _ if depth == 0 || kind == 3 => leaves[length + usize::from(kind) % 3].into(),
            0 => format!("[{}]", members.collect::<Vec<_>>().join(",")),
            _ => format!("{{{}}}", members.collect::<Vec<_>>().join(" , ")),
        }
    }
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..3_000 {
        let text = format!("[{}]", value(&mut random, 4));
        assert!(check(text.as_bytes()), "{text}");
    }
}
