//! Lays out the suggested config line by line, with its comments in a column.
//!
//! Every text that a caller chose must go through [`scalar`], in values and in comments alike.

use crate::decision::policy::Name;
use crate::tools::yaml::scalar;

const COMMENT_COLUMN: usize = 52;

/// How many rare names are listed in comments.
pub const SHOWN: usize = 10;

#[derive(Default)]
pub struct Lines {
    pub text: String,
    /// What is added to the depth of each line.
    pub base: usize,
}

impl Lines {
    pub fn line(&mut self, depth: usize, text: &str, comment: &str) {
        let text = format!("{}{text}", "  ".repeat(self.base + depth));
        self.text += &match comment {
            "" => format!("{text}\n"),
            _ => format!("{text:COMMENT_COLUMN$}  # {comment}\n"),
        };
    }

    /// A text of several lines, as a block if it can be one.
    /// A line that is all comment.
    pub fn comment(&mut self, depth: usize, text: &str) {
        self.line(depth, &format!("# {text}"), "");
    }

    pub fn block(&mut self, depth: usize, key: &str, text: &str) {
        if !text.lines().flat_map(str::chars).all(|c| matches!(c, '\t' | ' '..='~')) {
            return self.line(depth, &format!("{key}: {}", scalar(text)), "");
        }
        self.line(depth, &format!("{key}: |"), "");
        for line in text.trim().lines() {
            self.line(depth + 1, line, "");
        }
    }
}

/// One item as it is, and several as a list.
pub fn one_or_list(items: &[String]) -> String {
    if let [only] = items { only.clone() } else { format!("[{}]", items.join(", ")) }
}

pub fn name(name: &Name) -> String {
    match name {
        Name::Text(text) => scalar(text),
        Name::Integer(number) => number.to_string(),
    }
}
