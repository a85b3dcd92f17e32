//! Writes values so that YAML 1.1 and 1.2 read them alike.

use serde_json::Value;

use super::{VERBATIM, may_have_a_type};

/// YAML looks only 1,024 characters ahead for the colon of a key that has no `?`.
const MAX_SIMPLE_KEY_BYTES: usize = 1000;

/// A document in block style.
pub fn write(value: &Value) -> String {
    let mut text = String::new();
    write_value(value, 0, &mut text);
    text
}

/// Goes on in the current line, and indents any further lines by `indent`.
fn write_value(value: &Value, indent: usize, text: &mut String) {
    let margin = " ".repeat(indent);
    match value {
        Value::Array(items) if !items.is_empty() => {
            for (position, item) in items.iter().enumerate() {
                if position > 0 {
                    text.push_str(&margin);
                }
                text.push_str("- ");
                write_value(item, indent + 2, text);
            }
        }
        Value::Object(members) if !members.is_empty() => {
            for (position, (key, member)) in members.iter().enumerate() {
                if position > 0 {
                    text.push_str(&margin);
                }
                let key = inline(key);
                if key.len() <= MAX_SIMPLE_KEY_BYTES {
                    text.extend([&key, ":"]);
                } else {
                    text.extend(["? ", &key, "\n", &margin, ":"]);
                }
                if has_members(member) {
                    text.extend(["\n", &margin, "  "]);
                } else {
                    text.push(' ');
                }
                write_value(member, indent + 2, text);
            }
        }
        Value::String(string) if indent > 0 && fits_a_block(string) => {
            text.push_str(if string.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in string.lines() {
                text.extend([if line.is_empty() { "" } else { &margin }, line, "\n"]);
            }
        }
        Value::String(string) => text.extend([&inline(string), "\n"]),
        other => text.extend([&other.to_string(), "\n"]),
    }
}

fn has_members(value: &Value) -> bool {
    value.as_array().is_some_and(|items| !items.is_empty())
        || value.as_object().is_some_and(|members| !members.is_empty())
}

fn fits_a_block(string: &str) -> bool {
    string.contains('\n')
        && !string.starts_with(char::is_whitespace)
        && !string.ends_with("\n\n")
        && string.lines().all(|line| !line.ends_with(' '))
        && string.chars().all(|c| c == '\n' || !needs_an_escape(c))
}

/// A string or a key in block style.
fn inline(string: &str) -> String {
    match string.strip_prefix(VERBATIM) {
        Some(verbatim) => verbatim.into(),
        None if can_be_plain(string, "_-./:=@") => string.into(),
        None => quoted(string),
    }
}

/// A value on one line, such as `{alpha: 1, beta: 1}`.
pub fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(flow).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(members) => {
            let member = |(key, value): (&String, _)| format!("{}: {}", scalar(key), flow(value));
            let members: Vec<_> = members.iter().map(member).collect();
            format!("{{{}}}", members.join(", "))
        }
        other => other.to_string(),
    }
}

/// A string in printable ASCII, which is safe in flow style, in a comment and on a terminal.
pub fn scalar(text: &str) -> String {
    if can_be_plain(text, "_-./") {
        text.into()
    } else {
        quoted_with(text, |c| !matches!(c, ' '..='~'))
    }
}

/// `punctuation` is what the string may have beside letters and digits.
fn can_be_plain(string: &str, punctuation: &str) -> bool {
    let without_dashes = string.strip_prefix("--").unwrap_or(string);
    without_dashes.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && string.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
        && !string.ends_with(':')
        && !may_have_a_type(string)
}

pub fn quoted(string: &str) -> String {
    quoted_with(string, needs_an_escape)
}

fn quoted_with(string: &str, is_escaped: fn(char) -> bool) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        _ if !is_escaped(c) => c.into(),
        '\0'..='\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", string.chars().map(escape).collect::<String>())
}

/// YAML 1.1 takes the two separators for line breaks, and allows none of the others in a file.
fn needs_an_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}
