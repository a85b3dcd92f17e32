//! A stream of documents. Those that are not changed are passed on byte for byte.

use std::hash::{BuildHasher, RandomState};

use serde_json::Value;

use crate::tools::yaml::{self, Budget};

pub struct Stream<'t> {
    documents: Vec<Document<'t>>,
    hasher: RandomState,
}

struct Document<'t> {
    /// The text from its `---` line, if it has one, up to the next such line.
    text: &'t str,
    /// Tells whether the value has changed, in less memory than a copy. A new document has none.
    hash_as_read: Option<u64>,
    value: Value,
}

impl<'t> Stream<'t> {
    pub fn read(text: &'t str) -> Result<Self, String> {
        let hasher = RandomState::new();
        let mut budget = Budget::default();
        let mut documents = Vec::new();
        let mut lines_before = 0;
        for text in split(text) {
            let value = yaml::read_within(text, &mut budget).map_err(|(line, cause)| {
                format!("line {} of the manifests cannot be read: {cause}", lines_before + line)
            })?;
            documents.push(Document { text, hash_as_read: Some(hasher.hash_one(&value)), value });
            lines_before += text.lines().count();
        }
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
        for Document { value, .. } in &mut self.documents {
            if is_list(value)
                && let Value::Array(items) = &mut value["items"]
            {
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
            let mut lines = text.lines();
            if is_separator(text) {
                stream.push_str("---\n");
                lines.next();
            }
            // Helm notes a document's template in a comment at its top.
            for comment in lines.take_while(|line| line.starts_with('#')) {
                stream.extend([comment, "\n"]);
            }
            stream.push_str(&yaml::write(value));
        }
        stream
    }
}

/// Cuts a stream before each `---` line.
fn split(stream: &str) -> Vec<&str> {
    let mut documents = Vec::new();
    let (mut start, mut end) = (0, 0);
    for line in stream.split_inclusive('\n') {
        if end > 0 && is_separator(line) {
            documents.push(&stream[start..end]);
            start = end;
        }
        end += line.len();
    }
    documents.push(&stream[start..]);
    documents
}

/// Whether a document is a list of objects, as `kubectl get` writes one.
fn is_list(document: &Value) -> bool {
    document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
        && document["items"].is_array()
}

/// In YAML such a line begins a document wherever it stands.
fn is_separator(line: &str) -> bool {
    let Some(rest) = line.strip_prefix("---") else { return false };
    rest.is_empty() || rest.starts_with([' ', '\t', '\r', '\n'])
}
