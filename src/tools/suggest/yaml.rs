//! Writes YAML line by line, with comments in a column.
//!
//! Every text that a caller chose goes through [`scalar`], in values and in comments alike.

use serde_json::Value;

use crate::decision::policy::Name;

const COMMENT_COLUMN: usize = 52;

#[derive(Default)]
pub struct Yaml {
    pub text: String,
    /// The depth from which those of the lines count.
    pub base: usize,
}

impl Yaml {
    pub fn line(&mut self, depth: usize, text: &str, comment: &str) {
        let text = format!("{}{text}", "  ".repeat(self.base + depth));
        self.text += &match comment {
            "" => format!("{text}\n"),
            _ => format!("{text:COMMENT_COLUMN$}  # {comment}\n"),
        };
    }

    /// A text of several lines, as a block if it can be one.
    pub fn block(&mut self, depth: usize, key: &str, text: &str) {
        if !text.lines().flat_map(str::chars).all(|c| matches!(c, '\t' | ' '..='~')) {
            return self.line(depth, &format!("{key}: {}", scalar(text)), "");
        }
        self.line(depth, &format!("{key}: |"), "");
        text.trim().lines().for_each(|line| self.line(depth + 1, line, ""));
    }
}

/// One item as it is, and several as a list.
pub fn one_or_list(items: &[String]) -> String {
    if let [only] = items { only.clone() } else { format!("[{}]", items.join(", ")) }
}

/// A string that every YAML parser reads back as it is, in one line of printable ASCII.
pub fn scalar(text: &str) -> String {
    const KEYWORDS: [&str; 12] =
        ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity"];
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && !KEYWORDS.contains(&text.to_ascii_lowercase().as_str());
    if is_plain {
        return text.to_owned();
    }
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        '\0'..='\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ => format!("\\U{:08x}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

pub fn name(name: &Name) -> String {
    match name {
        Name::Text(text) => scalar(text),
        Name::Integer(number) => number.to_string(),
    }
}

pub fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", "))
        }
        Value::Object(members) => {
            let members =
                members.iter().map(|(key, value)| format!("{}: {}", scalar(key), flow(value)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}
