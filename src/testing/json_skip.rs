//! Holds the skip to jiter, for the tests and the fuzzer.

use crate::decision::codec::json::skip;

/// Says whether `text` begins with a container that is skipped. jiter has to skip it too, as far.
pub fn check(text: &[u8]) -> bool {
    if !matches!(text.first(), Some(b'{' | b'[')) || str::from_utf8(text).is_err() {
        return false;
    }
    let end = skip::end_of_container(text, 0);
    assert_eq!(end, skip::end_at_level(fearless_simd::Level::baseline(), text, 0));
    let Some(end) = end else { return false };
    let mut json = jiter::Jiter::new(&text[..end]);
    assert!(json.next_skip().and_then(|()| json.finish()).is_ok(), "{}", text.escape_ascii());
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: &str = r#"{"a" : [1, -0.5e+3,true, null,{}, [ ],false,0,-10.05,1e-05],
        "é\n\\\"\ud83d\ude00\u00e9 [{,: 01.":{"b":10E2}}"#;

    fn jiter_accepts(text: &[u8]) -> bool {
        str::from_utf8(text).is_ok() && jiter::Jiter::new(text).next_skip().is_ok()
    }

    #[test]
    fn it_agrees_with_jiter_after_a_change_where_two_groups_meet() {
        let mut random = fastrand::Rng::with_seed(1);
        // Each byte is once the last of a group.
        for padding in 256 - VALID.len() - 2..256 {
            let valid = format!("[{}{VALID}]", " ".repeat(padding)).into_bytes();
            assert!(check(&valid));
            for at in 253.max(1 + padding)..valid.len().min(259) {
                assert!(!check(&valid[..at]));
                let [mut replaced, mut inserted, mut removed] = [&valid; 3].map(Vec::clone);
                replaced[at] = random.u8(..128);
                inserted.insert(at, *random.choice(&valid[padding..]).unwrap());
                removed.remove(at);
                for text in [replaced, inserted, removed] {
                    assert_eq!(check(&text), jiter_accepts(&text), "{}", text.escape_ascii());
                }
            }
        }
    }

    #[test]
    fn a_gap_of_any_length_between_two_tokens_changes_nothing() {
        for length in (0..140).chain(245..265).chain([700]) {
            let [spaces, text] = [" ", "x"].map(|byte| byte.repeat(length));
            for json in [
                format!("[1{spaces},2]"),
                format!("[1 {spaces}2]"),
                format!("[1,{spaces}]"),
                format!("{{{spaces}}}"),
                format!("{{{spaces}1:2}}"),
                format!(r#"{{"{text}":"{text}\"{text}"}}"#),
                format!(r#"{{"{text}"}}"#),
                format!(r#"["{text}":1]"#),
                format!(r#"["{text}""{text}"]"#),
                format!("[\"{text}\n{text}\"]"),
                format!("[{spaces}1.234.5]"),
            ] {
                assert_eq!(check(json.as_bytes()), jiter_accepts(json.as_bytes()), "{json}");
            }
        }
    }

    #[test]
    fn it_agrees_with_jiter_on_every_short_row_of_tokens_and_every_short_number() {
        let tokens = ["{", "}", "[", "]", ":", ",", "\"k\"", "1 "];
        let characters = ["0", "1", "-", ".", "e", "+"];
        let rows = [("[", &tokens[..], "]"), ("{", &tokens, "}"), ("[", &characters, "]")];
        for (open, pieces, close) in rows {
            let count = pieces.len();
            for (length, row) in (1..=4).flat_map(|n| (0..count.pow(n)).map(move |row| (n, row))) {
                let middle = (0..length).map(|place| pieces[row / count.pow(place) % count]);
                let text = [open].into_iter().chain(middle).chain([close]).collect::<String>();
                assert_eq!(check(text.as_bytes()), jiter_accepts(text.as_bytes()), "{text}");
            }
        }
    }

    #[test]
    fn it_leaves_deep_nesting_and_huge_numbers_to_jiter() {
        let nested = |depth| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
        assert!(check(nested(63).as_bytes()) && !check(nested(64).as_bytes()));
        assert!(!check(format!("[{}]", "9".repeat(5000)).as_bytes()));
    }
}
