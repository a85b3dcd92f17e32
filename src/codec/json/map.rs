//! Posteriors as a map from each action to its entry.

use jiter::{JiterError, Peek};
use serde_json::Value;

use super::scan::Scanner;
use super::values;
use crate::codec::findings::{Findings, Found};
use crate::codec::{Codec, Prior};
use crate::policy::{Entries, Given, Name};

impl Scanner<'_, '_> {
    pub(super) fn map(&mut self, findings: &mut Findings<'_>) -> Result<Found, JiterError> {
        let (start, codec) = (self.position(), self.codec);
        let (mut entries, mut tail, mut is_malformed) = (Entries::default(), start, false);
        let mut key = self.json.known_object()?;
        if key.is_none() {
            return Ok(Found::Posteriors(Given::Empty, (start..self.position()).into()));
        }
        while let Some(name) = key {
            let name = codec.form.naming.names.name(name);
            is_malformed |= name.is_none();
            let actions = &self.rules.actions;
            let mut action = None;
            if let Some(name) = name {
                action = entries.add(&name, actions, codec.unlisted(findings));
                // A schema's map keeps its keys apart. In plain JSON they may be a struct's fields.
                if action.is_none() && !codec.fields.has_schema {
                    for &meant in actions.spelled_like(&name) {
                        entries.note_misspelled(meant);
                    }
                }
            }
            if let Some(action) = action {
                entries.note_null(action, self.json.peek()? == Peek::Null);
            }
            if let Some(values) = &codec.values {
                let mut readings = values.unread();
                values::read(&mut self.json, values, values.start, &mut readings)?;
                codec.assess(action, &readings, self.rules, &mut entries);
            } else {
                self.skip()?;
            }
            tail = self.position();
            key = self.json.next_key()?;
        }
        let given = if is_malformed { Given::Malformed } else { Given::Entries(entries.into()) };
        Ok(Found::Posteriors(given, (tail..tail).into()))
    }
}

/// The text of an action's entry, or without an action, of what follows the key.
pub fn entry(action: Option<&Name>, prior: &Value) -> String {
    let key = action.map(|action| Value::from(action.to_string()).to_string());
    format!("{}:{prior}", key.unwrap_or_default())
}

/// `name` is a candidate's, as the caller wrote it.
pub(super) fn write_entry(codec: &Codec, name: &[u8], prior: &Prior, out: &mut Vec<u8>) {
    let naming = codec.form.candidates.as_ref().expect("only a candidate brings its name");
    if name.starts_with(b"\"") && !naming.names.is_numeric() {
        out.extend_from_slice(name);
    } else {
        // A key is a string, and ProtoJSON takes only plain digits for an integer there.
        let text = serde_json::from_slice(name).unwrap_or_else(|_| String::from_utf8_lossy(name));
        let text = Some(if text == "-0" { "0" } else { &text }).filter(|text| !text.is_empty());
        out.extend_from_slice(
            Value::from(naming.meant(text).unwrap_or_default()).to_string().as_bytes(),
        );
    }
    out.extend_from_slice(prior.parts[0].json.as_bytes());
}
