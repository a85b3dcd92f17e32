//! What must hold of the traffic reader on any bytes. The unit test and the fuzz target share it.

use crate::admin::guard_counter::Selector;
use crate::record::Record;
use crate::tools::traffic::records::Records;
use crate::tools::traffic::{LogFields, body_field};

/// Panics if the reader panics, stands still, or holds more than a few times its input.
pub fn check(input: &[u8]) {
    let mut records = Records::new(input);
    let (mut count, mut last_line) = (0, 0);
    while let Some((line, record)) = records.next() {
        count += 1;
        assert!(count <= input.len(), "each record takes at least one byte");
        assert!(line >= last_line, "lines only go up");
        last_line = line;
        if let Ok(record) = record {
            assert!(matches!(record, [b'{', .., b'}']), "a record is an object");
            let bodies = body_field::extract(record, "a.b").into_iter().flatten();
            assert!(bodies.map(|body| body.value.len()).sum::<usize>() <= record.len());
            let fields = LogFields { body: "a.b".into(), path: Some("a.url".into()) };
            for request in fields.requests(line, record).into_iter().flatten() {
                assert!(request.target.is_some_and(|target| target.host().is_none()));
            }
            Record::parse(record).map(Record::into_request);
        }
    }
    assert!(records.buffered() <= 4 * input.len() + 4096);

    // A page of metrics keeps a series whatever its label holds.
    let text = String::from_utf8_lossy(input);
    let plain: Selector = "a".parse().expect("it is a name");
    text.lines().next().and_then(|line| line.parse().ok()).unwrap_or(plain.clone()).total(&text);
    let label = text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    assert_eq!(plain.total(&format!("a{{b=\"{label}\"}} 2\na 3")), Some(5.0));

    // Wherever the input is JSON Lines, each line has to come out as it is.
    let lines = || input.split(|&byte| byte == b'\n');
    let is_object = |line| serde_json::from_slice::<serde_json::Map<_, _>>(line).is_ok();
    if lines().all(is_object) {
        let mut records = Records::new(input);
        for (number, line) in (1..).zip(lines()) {
            assert_eq!(records.next(), Some((number, Ok(line.trim_ascii()))));
        }
    }
}

#[test]
fn the_reader_survives_any_mixture_of_json_and_junk() {
    let parts = [
        "{",
        "}",
        "[",
        "]",
        ",",
        "\n",
        "\r\n",
        "  ",
        "\"",
        "\\",
        "{\"a\":{\"b\":{}}}",
        "x",
        "1 stdout F ",
        "1 stdout P ",
    ];
    let mut random = fastrand::Rng::with_seed(48);
    for _ in 0..20_000 {
        let input: String = (0..random.usize(..12)).filter_map(|_| random.choice(parts)).collect();
        check(input.as_bytes());
    }
}
