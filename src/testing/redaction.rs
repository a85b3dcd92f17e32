//! What must hold of redacted JSON, with `serde_json` as the oracle. The fuzz target shares it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::decision::policy::below;
use crate::record::redact::forms::{self, Search};
use crate::record::redact::walk::Walk;
use crate::record::redact::{Place, Redactor, json, secrets};

const PATH: &str = "a.b";

/// Panics unless the result is the input with stand-ins at `a.b` and for secrets, and nothing else
/// changed. Says whether it could be redacted.
pub fn check(input: &[u8]) -> bool {
    let redactor = Redactor::new(vec![Place(PATH.into())], Vec::new(), b"a key");
    let Some(redacted) = json::redact(input, &mut Walk::new(&redactor, None)) else { return false };
    // The oracle sees only the last copy of a key, and any copy of a name makes a pair.
    let names = input.to_ascii_lowercase();
    let count = |key: &str| memchr::memmem::find_iter(&names, key).count();
    let may_repeat_a_name = count("name") > 1 || count("\"key") > 1;
    if !may_repeat_a_name
        && let Ok(before) = serde_json::from_slice(input)
        && let Ok(after) = serde_json::from_slice(&redacted)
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
            if before.len() > after.len()
                && (path == Some("") || before.keys().any(|key| has_form(key))) => {}
        (Value::Object(before), Value::Object(after)) if before.len() == after.len() => {
            let is_pair = before.iter().any(|(key, name)| {
                secrets::is_name_of_pair(key) && name.as_str().is_some_and(secrets::is_named_by)
            });
            for ((key, before), (key_after, after)) in before.iter().zip(after) {
                assert!(key == key_after || path == Some("") || has_form(key));
                let goes = path == Some("")
                    || secrets::is_named_by(key)
                    || is_pair && secrets::is_value_of_pair(key);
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
        (Value::String(before), Value::String(_)) if json::seems_to_be(before.as_bytes()) => {}
        (Value::String(before), Value::String(after)) => compare_forms(before, after),
        (Value::Number(number), Value::Number(_)) if forms::is_card_number(&number.to_string()) => {
            assert_ne!(before, after);
        }
        (Value::Number(_), Value::Number(_)) | (Value::Bool(_), Value::Bool(false))
            if path == Some("") => {}
        _ => assert_eq!(before, after),
    }
}

fn has_form(text: &str) -> bool {
    !forms::find(text.as_bytes(), Search::All).is_empty()
}

/// Each part that has the form of a secret has changed, and no letter outside them has.
fn compare_forms(before: &str, after: &str) {
    let parts = forms::find(before.as_bytes(), Search::All);
    assert_eq!(before.chars().count(), after.chars().count());
    let mut has_changed = vec![false; parts.len()];
    for ((at, old), new) in before.char_indices().zip(after.chars()) {
        if old != new {
            let part = parts.iter().position(|part| part.contains(&at));
            has_changed[part.expect("only a secret changes")] = true;
        }
    }
    for (part, has_changed) in parts.into_iter().zip(has_changed) {
        let letters = before.as_bytes()[part].iter().filter(|it| it.is_ascii_alphanumeric());
        // The few letters of a number such as `0e1` are all a part of its format.
        assert!(has_changed || letters.count() < 4 || before.contains(['e', 'E']));
    }
}

#[test]
fn every_form_is_redacted_as_a_value_as_a_key_and_in_json_inside_a_string() {
    let redactor = Redactor::new(Vec::new(), Vec::new(), b"a key");
    for (text, parts) in forms::tests::EXAMPLES {
        let inner = serde_json::json!({"note": text}).to_string();
        let input = serde_json::json!({"note": [text], text: 1, "inner": inner}).to_string();
        assert!(check(input.as_bytes()));
        let mut walk = Walk::new(&redactor, None);
        let redacted = json::redact(input.as_bytes(), &mut walk).unwrap();
        let shown = format!("{} {:?}", String::from_utf8_lossy(&redacted), walk.notes);
        assert!(parts.iter().all(|part| !shown.contains(part)), "{shown}");
    }
}

#[test]
fn any_nesting_of_the_paths_keys_and_of_secrets_is_redacted_and_the_rest_is_kept() {
    fn value(random: &mut fastrand::Rng, depth: u8) -> String {
        let keys = ["a", "b", "A", "\\u0062", "a.b", "c", "apiKey", "value"];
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
