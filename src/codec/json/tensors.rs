//! Posteriors as named items of `inputs`, in the Open Inference Protocol.

use std::ops::Range;

use jiter::{JiterError, Peek};

use super::columns;
use super::scan::{Scanner, name};
use crate::codec::edits::{Edits, Fill};
use crate::codec::fields::{NodeId, Role};
use crate::codec::findings::{Column, Findings, Found};
use crate::codec::{StateKey, Tensor};

impl Scanner<'_, '_> {
    pub(super) fn inputs(
        &mut self,
        findings: &mut Findings<'_>,
        node: NodeId,
        peek: Peek,
    ) -> Result<Found, JiterError> {
        if peek != Peek::Array {
            return self.skip().map(|()| Found::Other);
        }
        let mut members = self.enter();
        let mut next = self.json.known_array()?;
        while let Some(peek) = next {
            let is_state = match peek {
                Peek::Object => self.tensor(findings, node)?,
                _ => self.skip().map(|()| false)?,
            };
            self.passed(&mut members, is_state, findings);
            next = self.json.array_step()?;
        }
        Ok(Found::Object(members.into_container()))
    }

    /// Gives whether it is a column. Its name may come last, so its data is first only passed over.
    fn tensor(&mut self, findings: &mut Findings<'_>, inputs: NodeId) -> Result<bool, JiterError> {
        let tree = findings.tree;
        let (mut node, mut data, mut dimensions) = (None, None, None);
        let mut key = self.json.known_object()?;
        while let Some(text) = key {
            let [is_name, is_data, is_shape] = ["name", "data", "shape"].map(|it| it == text);
            let (peek, start) = (self.json.peek()?, self.position());
            if is_name {
                let name = name(&mut self.json, peek)?.filter(|_| peek == Peek::String);
                node =
                    tree[inputs].children.iter().find(|(it, _)| Some(&**it) == name).map(|it| it.1);
            } else {
                self.skip()?;
            }
            data = is_data.then(|| start..self.position()).or(data);
            dimensions = is_shape.then(|| start..self.position()).or(dimensions);
            key = self.json.next_key()?;
        }
        let Some(node) = node else { return Ok(false) };
        let end = self.position();
        findings.found[node] = match data {
            Some(data) => self.data(findings, tree[node].role, data, dimensions)?,
            None => Found::Other,
        };
        self.go_to(end);
        Ok(matches!(tree[node].role, Role::Column(_)))
    }

    fn data(
        &mut self,
        findings: &mut Findings<'_>,
        role: Role,
        value: Range<usize>,
        dimensions: Option<Range<usize>>,
    ) -> Result<Found, JiterError> {
        self.go_to(value.start);
        let mut found = match role {
            Role::Column(_) if dimensions.is_none() => return Ok(Found::Other),
            Role::Column(_) => {
                Found::Column(Column { value, dimensions, ..Column::default() }.into())
            }
            Role::Candidates => Found::Candidates(Vec::new()),
            _ => Found::Names(Vec::new()),
        };
        // Data may be nested as its shape is, and stands for its elements in their order.
        let (mut next, mut depth) =
            (Some(self.json.peek()?).filter(|&it| it != Peek::Null), 0_usize);
        while next.is_some() || depth > 0 {
            match (next, role, &mut found) {
                (None, ..) => depth -= 1,
                (Some(Peek::Array), ..) => {
                    (next, depth) = (self.json.known_array()?, depth + 1);
                    continue;
                }
                (Some(peek), Role::Column(index), Found::Column(column)) => {
                    self.element(index, peek, column)?
                }
                (Some(peek), Role::Candidates, _) => self.candidate(findings, peek, &mut found)?,
                (Some(peek), _, Found::Names(names)) => {
                    let name = name(&mut self.json, peek)?;
                    // One more than a batch may have is enough to tell that there are too many.
                    if names.len() <= self.codec.bounds.items {
                        names.push(name.map(Into::into));
                    }
                }
                (Some(_), ..) => self.skip()?,
            }
            next = if depth > 0 { self.json.array_step()? } else { None };
        }
        Ok(match found {
            Found::Names(mut names) if names.len() < 2 => match names.pop() {
                None => Found::Nothing,
                Some(None) => Found::Other,
                Some(Some(name)) => Found::Name(name),
            },
            found => found,
        })
    }
}

/// An empty tensor keeps all but its data and its shape.
pub(super) fn fill(fill: &Fill<'_>, keys: &[StateKey], tensor: &Tensor, edits: &mut Edits<'_>) {
    let paths = &fill.codec.fields.columns;
    let Found::Object(inputs) = &fill.findings.found[paths[0][1]] else { return };
    let sizes = tensor.shape_for(fill.rows, fill.missing.len() / fill.rows);
    let shape = serde_json::Value::from(sizes).to_string();
    let datatype = &tensor.datatype;
    let mut insert = Vec::new();
    for (index, (key, path)) in keys.iter().zip(paths).enumerate() {
        if let Found::Column(empty) = fill.findings.at_end(path) {
            edits.replace_text(empty.value.clone(), columns::array(fill, index));
            empty
                .dimensions
                .iter()
                .for_each(|it| edits.replace_text(it.clone(), shape.clone().into()));
            continue;
        }
        insert.extend((!inputs.is_empty || !insert.is_empty()).then_some(b','));
        let head =
            format!(r#"{{"name":{},"shape":{shape},"datatype":"{datatype}","data":"#, key.label);
        insert.extend_from_slice(head.as_bytes());
        columns::write(fill, index, &mut insert);
        insert.push(b'}');
    }
    if !insert.is_empty() {
        edits.replace(inputs.tail.clone(), insert);
    }
}
