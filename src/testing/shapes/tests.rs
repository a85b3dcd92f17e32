use fastrand::Rng;
use prost::Message;

use super::*;

const ROUNDS: usize = 1200;

fn one_of(random: &mut Rng, texts: &[&str]) -> String {
    texts[random.usize(..texts.len())].into()
}

fn enclosed(random: &mut Rng, [open, close]: [char; 2], parts: Vec<String>) -> String {
    let space = one_of(random, &["", "", " ", "\r\n\t"]);
    format!("{open}{space}{}{space}{close}", parts.join(&format!("{space},{space}")))
}

fn array(random: &mut Rng, item: fn(&mut Rng) -> String) -> String {
    let items = (0..random.choice([0, 1, 2, 2, 2, 3]).unwrap()).map(|_| item(random)).collect();
    enclosed(random, ['[', ']'], items)
}

type Member<'m> = (&'m str, fn(&mut Rng) -> String);

/// Most of the members, in any order. One may come twice, or have a value of another kind.
fn object(random: &mut Rng, members: &[Member<'_>]) -> String {
    let mut parts = Vec::new();
    for (key, value) in members {
        for _ in 0..match random.u8(..40) {
            0 => 2,
            1..28 => 1,
            _ => 0,
        } {
            let value = match random.u8(..24) {
                0 => one_of(random, &["[]", "{}", "7", "\"k\"", "true", "[null]", "1.5"]),
                1 => "null".into(),
                _ => value(random),
            };
            parts.push(format!("\"{key}\":{value}"));
        }
    }
    random.shuffle(&mut parts);
    enclosed(random, ['{', '}'], parts)
}

fn name(random: &mut Rng) -> String {
    let names = [r#""k""#, r#""l""#, r#""\u006b""#, r#""m""#, r#""a,\"\n\\é""#, r#""""#, r#""7""#];
    if random.u8(..20) == 0 { "7".into() } else { one_of(random, &names) }
}

fn number(random: &mut Rng) -> String {
    random.i32(-1..300).to_string()
}

fn item(random: &mut Rng) -> String {
    match random.u8(..8) {
        0 => object(random, &[("id", name), ("a", number), ("b", |_| "null".into())]),
        1..4 => format!(r#"{{"a":{},"id":{},"b":5}}"#, number(random), name(random)),
        _ => format!(r#"{{"id":{}}}"#, name(random)),
    }
}

fn tensor(random: &mut Rng) -> String {
    let data = one_of(random, &["[]", "[[]]", "null", "[1,2]", "[[1],[2]]", "[[1,null]]", "[1]"]);
    let name = one_of(random, &["x", "y", "x", "y", "z"]);
    match random.u8(..12) {
        0 => object(random, &[("name", |_| "\"x\"".into()), ("data", number), ("shape", number)]),
        1..6 => format!(r#"{{"data":{data},"shape":[9],"name":"{name}"}}"#),
        _ => {
            format!(r#"{{"name":"{name}","shape":[0],"parameters":{{"name":"x"}},"data":{data}}}"#)
        }
    }
}

fn request(random: &mut Rng) -> String {
    let inner = |random: &mut Rng| {
        let entries = |random: &mut Rng| object(random, &[("k", item), ("m", item), ("7", item)]);
        object(random, &[("p", entries), ("y", |it| array(it, number)), ("e", name)])
    };
    let members: [Member<'_>; 7] = [
        ("c", |it| array(it, name)),
        ("o", |it| array(it, item)),
        ("i", |it| array(it, item)),
        ("x", |it| array(it, number)),
        ("inputs", |it| array(it, tensor)),
        ("s", inner),
        ("d", number),
    ];
    let mut some: Vec<_> = members.into_iter().filter(|_| random.u8(..4) > 0).collect();
    some.push(("v", |it| one_of(it, &["\"f\"", "\"f\"", "\"s\""])));
    object(random, &some)
}

fn body(random: &mut Rng) -> String {
    if random.u8(..4) == 0 {
        format!(r#"{{"q":{}}}"#, array(random, request))
    } else {
        request(random)
    }
}

fn assert_each_was_met(done: &[(Shape, Treatment)], shapes: &[Shape]) {
    for &shape in shapes {
        for treatment in [Treatment::Fill, Treatment::Strip, Treatment::Annotate] {
            let count = done.iter().filter(|&&it| it == (shape, treatment)).count();
            assert!(count >= 10, "{shape:?} had {treatment} only {count} times");
        }
    }
}

#[test]
fn an_edit_of_json_adds_exactly_what_was_missing_and_a_second_adds_nothing() {
    let mut random = Rng::with_seed(22);
    let done: Vec<_> =
        (0..ROUNDS * 3).flat_map(|_| check_json(body(&mut random).as_bytes())).collect();
    assert_each_was_met(
        &done,
        &[Shape::Map, Shape::List, Shape::Inline, Shape::Columns, Shape::Tensors],
    );
}

#[test]
fn an_edit_of_protobuf_adds_exactly_what_was_missing_and_a_second_adds_nothing() {
    let (mut random, kind) = (Rng::with_seed(23), LAYOUTS[0].kind().unwrap());
    let options = prost_reflect::DeserializeOptions::new().deny_unknown_fields(false);
    let mut message = || loop {
        let json: Value = body(&mut random).parse().unwrap();
        if let Ok(message) = DynamicMessage::deserialize_with_options(kind.clone(), json, &options)
        {
            return message.encode_to_vec();
        }
    };
    // Two messages in a row merge, which splits repeated fields and parents.
    let bodies = (0..ROUNDS)
        .map(|round| if round % 4 == 0 { [message(), message()].concat() } else { message() });
    let done: Vec<_> = bodies.flat_map(|body| check_protobuf(&body)).collect();
    assert_each_was_met(&done, &[Shape::Map, Shape::List, Shape::Inline, Shape::Columns]);
}
