//! A stream of documents. Those that are not changed are passed on byte for byte.

use std::hash::{BuildHasher, RandomState};

use serde_json::Value;

use crate::tools::yaml::{self, Budget};

pub struct Stream<'t> {
    documents: Vec<Document<'t>>,
    hasher: RandomState,
}

struct Document<'t> {
    /// From its `---` line, if it has one, up to the next.
    text: &'t str,
    /// Tells whether the value has changed, in less memory than a copy.
    hash_as_read: Option<u64>,
    value: Value,
}

impl<'t> Stream<'t> {
    pub fn read(text: &'t str) -> Result<Self, String> {
        let mut starts = vec![(0, 0)];
        let mut offset = 0;
        for (lines_before, line) in text.split_inclusive('\n').enumerate() {
            if offset > 0 && is_separator(line) {
                starts.push((offset, lines_before));
            }
            offset += line.len();
        }
        let ends = starts.iter().skip(1).map(|&(start, _)| start).chain([text.len()]);
        let (hasher, mut budget) = (RandomState::new(), Budget::default());
        let document = |(&(start, lines_before), end)| {
            let text = &text[start..end];
            let value = yaml::read_within(text, &mut budget).map_err(|(line, cause)| {
                format!("line {} of the manifests cannot be read: {cause}", lines_before + line)
            })?;
            Ok(Document { text, hash_as_read: Some(hasher.hash_one(&value)), value })
        };
        let documents = starts.iter().zip(ends).map(document).collect::<Result<_, String>>()?;
        Ok(Self { documents, hasher })
    }

    /// Each document, or each item of one that is a list.
    pub fn objects(&mut self) -> Vec<&mut Value> {
        let mut objects = Vec::new();
        for Document { value, .. } in &mut self.documents {
            if is_list(value) {
                objects.extend(super::object::items_mut(value, "/items"));
            } else {
                objects.push(value);
            }
        }
        objects.retain(|object| object.is_object());
        objects
    }

    pub fn push(&mut self, object: Value) {
        self.documents.push(Document { text: "---\n", hash_as_read: None, value: object });
    }

    pub fn remove(&mut self, is_unwanted: impl Fn(&Value) -> bool) {
        self.documents.retain(|document| !is_unwanted(&document.value));
        for list in self.documents.iter_mut().map(|it| &mut it.value).filter(|it| is_list(it)) {
            if let Value::Array(items) = &mut list["items"] {
                items.retain(|item| !is_unwanted(item));
            }
        }
    }

    pub fn write(&self) -> String {
        let mut stream = String::new();
        for Document { text, hash_as_read, value } in &self.documents {
            if !stream.is_empty() && !stream.ends_with('\n') {
                stream.push('\n');
            }
            if *hash_as_read == Some(self.hasher.hash_one(value)) {
                stream.push_str(text);
                continue;
            }
            if is_separator(text) {
                stream.push_str("---\n");
            }
            // Helm notes a document's template in a comment at its top.
            let top = text.lines().skip(is_separator(text).into());
            for comment in top.take_while(|line| line.starts_with('#')) {
                stream.extend([comment, "\n"]);
            }
            stream.push_str(&yaml::write(value));
        }
        stream
    }
}

/// As `kubectl get` writes one.
fn is_list(document: &Value) -> bool {
    document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
        && document["items"].is_array()
}

/// In YAML such a line begins a document wherever it stands.
fn is_separator(line: &str) -> bool {
    let rest = line.strip_prefix("---");
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '\r', '\n']))
}
