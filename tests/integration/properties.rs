//! Generated bodies, held against the `serde_json` model that the fuzzer also uses.

#[path = "../../fuzz/oracle.rs"]
mod oracle;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use oracle::LAYOUTS;

fn one_of(texts: &'static [&'static str]) -> impl Strategy<Value = String> + Clone {
    select(texts).prop_map(str::to_owned)
}

fn space() -> impl Strategy<Value = String> + Clone {
    one_of(&["", "", " ", "\r\n\t"])
}

fn member(
    key: impl Strategy<Value = String>,
    value: impl Strategy<Value = String>,
) -> impl Strategy<Value = String> {
    (key, space(), space(), value).prop_map(|(key, a, b, value)| format!("\"{key}\"{a}:{b}{value}"))
}

fn enclosed(
    brackets: [char; 2],
    item: impl Strategy<Value = String>,
) -> impl Strategy<Value = String> {
    let padded = (space(), item, space()).prop_map(|(a, item, b)| a + &item + &b);
    (vec(padded, 0..4), space()).prop_map(move |(items, end)| {
        format!("{}{}{end}{}", brackets[0], items.join(","), brackets[1])
    })
}

/// Any JSON, with keys and names that the layouts know, so that every state comes up.
fn value() -> BoxedStrategy<String> {
    let scalar = one_of(&[
        "null",
        "true",
        "1",
        "1.10",
        "-7e0",
        "18446744073709551615",
        "\"a\"",
        r#""K\u00f6ln\/é\"}""#,
        r#"{"a":{},"1":2}"#,
        r#"[{"k":"a"}]"#,
        r#"[{"k":1},{"k":"a"}]"#,
        r#"{"y":{"p":[{"k":1}]}}"#,
    ]);
    let nest = |inner: BoxedStrategy<String>| {
        let key = one_of(&["a", "1", "o", "k", "p", "y", "\\u0061", "z", "A", "Y"]);
        prop_oneof![enclosed(['{', '}'], member(key, inner.clone())), enclosed(['[', ']'], inner)]
    };
    scalar.prop_recursive(3, 16, 4, nest).boxed()
}

fn variant(names: &'static [&'static str]) -> impl Strategy<Value = String> {
    one_of(names).prop_map(|name| format!("\"v\":\"{name}\""))
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(48), failure_persistence: None, ..Config::default() })]

    /// The oracle also asserts that the output is JSON, and that a second edit changes nothing.
    #[test]
    fn the_scan_and_splice_agree_with_a_tree(
        bom in one_of(&["", "\u{feff}"]),
        members in vec(member(one_of(&["p", "\\u0070", "q", "x", "z", "p", "q", "x", "_P", "X"]), value()), 0..5),
        variant in variant(&["f", "s", "l", "t", "r", "?"]),
        position in 0..5_usize,
        gap in space(),
    ) {
        let mut members = members;
        members.insert(position.min(members.len()), variant);
        let body = format!("{bom}{gap}{{{gap}{}{gap}}}{gap}", members.join(&format!("{gap},{gap}")));
        for layout in LAYOUTS.iter() {
            layout.check(body.as_bytes());
        }
    }

    #[test]
    fn every_byte_outside_the_posteriors_member_is_kept(
        before in member(one_of(&["z", "Q"]), value()),
        after in member(one_of(&["z", "pp"]), value()),
        posteriors in member(one_of(&["p", "\\u0070"]), one_of(&["null", "{ }", "[]", r#"{"a":1.10 }"#, r#"{"o":[]}"#])),
        variant in variant(&["f", "s"]),
        gap in space(),
    ) {
        let (head, tail) = (format!("{gap}{{{variant},{before}{gap}"), format!("{gap},{after}}}{gap}"));
        let edited = LAYOUTS[0].check(format!("{head},{posteriors}{tail}").as_bytes()).unwrap();
        let between = edited.strip_prefix(head.as_bytes()).and_then(|rest| rest.strip_suffix(tail.as_bytes()));
        prop_assert_eq!(between.map(<[u8]>::is_empty), Some(variant.contains('s')));
    }
}

#[test]
fn what_only_python_reads_is_edited_and_near_misses_are_left_alone() {
    let explain = |value: &str| {
        let body = format!(r#"{{"policy_variant":"fixed_v1","x":{value}}}"#);
        LAYOUTS[0].check(body.as_bytes());
        crate::support::cli(&["explain", "--json", "-c", "tests/cases/config.yaml"], body).json()["inspected"]
            == true
    };
    for read in ["NaN", "Infinity", "-Infinity", "1e999", "123456789012345678901234567890"] {
        assert!(explain(read), "{read}");
    }
    for refused in ["-NaN", "nan", "+1", "01", "1.", ".5", "[1,]", "'a'", "\"\t\"", r#""\ud800""#] {
        assert!(!explain(refused), "{refused}");
    }
}
