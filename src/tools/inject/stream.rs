//! A stream of documents. Those that are not changed are passed on byte for byte.

use serde_json::Value;

use super::object::identity;
use super::yaml;

pub(super) struct Stream<'t> {
    documents: Vec<Document<'t>>,
}

struct Document<'t> {
    /// From its `---` line, if it has one, up to the next.
    text: &'t str,
    as_read: Value,
    value: Value,
}

impl<'t> Stream<'t> {
    pub(super) fn read(text: &'t str) -> Result<Self, String> {
        let mut starts = vec![(0, 0)];
        let mut offset = 0;
        for (lines_before, line) in text.split_inclusive('\n').enumerate() {
            if offset > 0 && is_separator(line) {
                starts.push((offset, lines_before));
            }
            offset += line.len();
        }
        let ends = starts.iter().skip(1).map(|&(start, _)| start).chain([text.len()]);
        let document = |(&(start, lines_before), end)| {
            let text = &text[start..end];
            let value = yaml::read(text).map_err(|(line, cause)| {
                format!("line {} of the manifests is not valid YAML: {cause}", lines_before + line)
            })?;
            Ok(Document { text, as_read: value.clone(), value })
        };
        Ok(Self {
            documents: starts.iter().zip(ends).map(document).collect::<Result<_, String>>()?,
        })
    }

    /// Each document, or each item of one that is a list, as `kubectl get` writes it.
    pub(super) fn objects(&mut self) -> impl Iterator<Item = &mut Value> {
        let objects = self.documents.iter_mut().flat_map(|Document { value, .. }| {
            match value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
                && value["items"].is_array()
            {
                true => super::object::items_mut(value, "/items"),
                false => std::slice::from_mut(value),
            }
        });
        objects.filter(|object| object.is_object())
    }

    /// Adds an object, or replaces the one that has its kind and name.
    pub(super) fn put(&mut self, object: Value) {
        if let Some(old) = self.objects().find(|old| identity(old) == identity(&object)) {
            *old = object;
            return;
        }
        self.documents.push(Document { text: "---\n", as_read: Value::Null, value: object });
    }

    pub(super) fn write(&self) -> String {
        let mut stream = String::new();
        for Document { text, as_read, value } in &self.documents {
            if !stream.is_empty() && !stream.ends_with('\n') {
                stream.push('\n');
            }
            if value == as_read {
                stream.push_str(text);
                continue;
            }
            if is_separator(text) {
                stream.push_str("---\n");
            }
            // Helm notes a document's template in a comment at its top.
            let top = text.lines().skip(is_separator(text).into());
            top.take_while(|line| line.starts_with('#')).for_each(|it| stream.extend([it, "\n"]));
            stream.push_str(&yaml::write(value));
        }
        stream
    }
}

/// In YAML such a line begins a document wherever it stands.
fn is_separator(line: &str) -> bool {
    let rest = line.strip_prefix("---");
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '\r', '\n']))
}
