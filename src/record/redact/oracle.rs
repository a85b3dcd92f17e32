//! What must hold of redacted JSON, with `serde_json` as the oracle. The fuzz target shares it.

use serde_json::Value;

use super::{below, json};

const PATH: &str = "a.b";

/// Panics unless the result is the input with stand-ins at `a.b`, and nothing else changed.
pub fn check(input: &[u8]) {
    let Some((redacted, _)) = json::redact(input, PATH) else { return };
    let again = json::redact(&redacted, PATH).map(|(text, _)| text);
    assert_eq!(again.as_ref(), Some(&redacted), "a stand-in is its own stand-in");
    if let Ok(before) = serde_json::from_slice(input) {
        compare(&before, &serde_json::from_slice(&redacted).expect("JSON stays JSON"), PATH);
    }
}

fn compare(before: &Value, after: &Value, path: &str) {
    match (before, after) {
        _ if path.is_empty() => {
            let stand_ins = ["\"redacted\"", "\"0\"", "{}", "[]", "null", "false", "0", "0.0"];
            assert!(stand_ins.contains(&after.to_string().as_str()), "{after}");
            assert_eq!(std::mem::discriminant(before), std::mem::discriminant(after));
        }
        (Value::Array(before), Value::Array(after)) if before.len() == after.len() => {
            before.iter().zip(after).for_each(|(before, after)| compare(before, after, path));
        }
        (Value::Object(before), Value::Object(after)) if before.len() == after.len() => {
            for (key, value) in before {
                match below(path, key) {
                    Some(rest) => compare(value, &after[key], rest),
                    None => assert_eq!(value, &after[key]),
                }
            }
        }
        _ => assert_eq!(before, after),
    }
}

#[test]
fn any_nesting_of_the_paths_keys_is_redacted_and_the_rest_is_kept() {
    fn value(random: &mut fastrand::Rng, depth: u8) -> String {
        let keys = ["a", "b", "A", "\\u0062", "a.b", "c"];
        let leaves = ["\"secret\"", "\"17\"", "-3", "1e3", "true", "null"];
        let (kind, length) = (random.u8(..4), random.usize(..4));
        let members = (0..length).map(|_| match kind {
            0 => value(random, depth - 1),
            _ => format!("\"{}\": {}", keys[random.usize(..6)], value(random, depth - 1)),
        });
        match kind {
            _ if depth == 0 || kind == 3 => leaves[length + usize::from(kind) % 3].into(),
            0 => format!("[{}]", members.collect::<Vec<_>>().join(",")),
            _ => format!("{{{}}}", members.collect::<Vec<_>>().join(" , ")),
        }
    }
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..5_000 {
        let text = value(&mut random, 4);
        assert!(json::redact(text.as_bytes(), PATH).is_some(), "{text}");
        check(text.as_bytes());
    }
}
