//! Posteriors as a list of entries, each of which names its action.

use jiter::{JiterError, Peek};
use prost_reflect::{FieldDescriptor, Kind};
use serde_json::{Map, Value};

use super::candidates::Named;
use super::scan::Scanner;
use super::values;
use crate::codec::findings::{Findings, Found};
use crate::codec::values::{ENTRY, Readings};
use crate::codec::{Codec, Naming, Prior};
use crate::policy::{Entries, Given, Name};

impl Scanner<'_, '_> {
    pub(super) fn list(&mut self, findings: &mut Findings<'_>) -> Result<Found, JiterError> {
        let (start, codec, actions) = (self.position(), self.codec, &self.rules.actions);
        let (mut entries, mut tail, mut is_malformed) = (Entries::default(), start, false);
        let mut next = self.json.known_array()?;
        if next.is_none() {
            return Ok(Found::Posteriors(Given::Empty, (start..self.position()).into()));
        }
        while let Some(peek) = next {
            let mut readings = codec.unread();
            let named = self.list_entry(peek, &mut readings)?;
            // With a schema, a number and a name are known to be the same action or not.
            if let (Named::As(name, written), None) = (&named, &codec.form.naming.action.field) {
                entries.note_type(name, self.body[written.start] != b'"', actions);
            }
            let name = named.meant(&codec.form.naming);
            is_malformed |= name.is_none();
            let action =
                name.and_then(|name| entries.add(&name, actions, codec.unlisted(findings)));
            codec.assess(action, &readings, self.rules, &mut entries);
            tail = self.position();
            next = self.json.array_step()?;
        }
        let given = if is_malformed { Given::Malformed } else { Given::Entries(entries.into()) };
        Ok(Found::Posteriors(given, (tail..tail).into()))
    }

    fn list_entry(&mut self, peek: Peek, readings: &mut Readings) -> Result<Named, JiterError> {
        if peek != Peek::Object {
            return self.skip().map(|()| Named::Wrongly);
        }
        let (mut named, codec) = (Named::Not, self.codec);
        let mut key = self.json.known_object()?;
        while let Some(text) = key {
            if codec.form.naming.is_key(text) {
                named = self.named(&codec.form.naming)?;
            } else if let Some(values) = &codec.values {
                let node = values.child(ENTRY, text);
                values::read_or_skip(&mut self.json, values, node, readings)?;
            } else {
                self.skip()?;
            }
            key = self.json.next_key()?;
        }
        Ok(named)
    }
}

/// The text of an action's entry, or of one that names none. The prior is an object.
pub fn entry(naming: &Naming, action: Option<&Name>, prior: &Value) -> String {
    use Kind::{Fixed64, Int64, Sfixed64, Sint64, Uint64};
    let name = action.map(|action| match naming.action.field.as_ref().map(FieldDescriptor::kind) {
        Some(Kind::String | Int64 | Uint64 | Sint64 | Fixed64 | Sfixed64) => {
            action.to_string().into()
        }
        _ => serde_json::json!(action),
    });
    let mut entry = Map::from_iter(name.map(|name| (naming.action.key.clone(), name)));
    entry.extend(prior.as_object().cloned().unwrap_or_default());
    Value::Object(entry).to_string()
}

/// `name` is a candidate's, as the caller wrote it. One that is left out is left out here too.
pub(super) fn write_entry(codec: &Codec, name: &[u8], prior: &Prior, out: &mut Vec<u8>) {
    let members = &prior.parts[0].json.as_bytes()[1..];
    out.push(b'{');
    if !name.is_empty() {
        out.extend_from_slice(codec.form.naming.label.as_bytes());
        out.extend_from_slice(name);
        out.extend((members != b"}").then_some(b','));
    }
    out.extend_from_slice(members);
}
