//! Posteriors inside the candidates themselves: each message has the prior's fields, or has none.

use super::candidates::Named;
use super::scan::{Scanner, container};
use super::values;
use super::wire::{Invalid, Record};
use crate::codec::StateKey;
use crate::codec::edits::{Edits, Fill};
use crate::codec::fields::NodeId;
use crate::codec::findings::{Findings, Found, Site, Stateless};
use crate::codec::frames::FrameId;
use crate::codec::values::ENTRY;

impl Scanner<'_, '_> {
    /// Adds one item.
    pub(super) fn item(
        &mut self,
        findings: &mut Findings<'_>,
        node: NodeId,
        keys: &[StateKey],
        record: &Record,
        parent: Option<FrameId>,
    ) -> Result<(), Invalid> {
        let mut items = match std::mem::replace(&mut findings.found[node], Found::Nothing) {
            Found::Inline(earlier) => earlier,
            _ => Box::default(),
        };
        *self.is_too_long |= items.actions.len() == self.codec.bounds.items;
        if *self.is_too_long {
            return Ok(());
        }
        let (codec, mut named, mut readings) = (self.codec, Named::default(), self.codec.unread());
        let frame = Some(self.frames.enter(record.prefix.clone(), record.content.len(), parent));
        // One bit for each key that has a value.
        let (mut present, mut content) = (0_u64, record.content.clone());
        while !content.is_empty() {
            let field = Record::read(self.body, &mut content)?;
            named.read(&field, &codec.form.naming, self.body)?;
            if let Some(values) = &codec.values {
                values::read(&field, self.body, values, ENTRY, &mut readings);
            }
            if let Some(index) =
                keys.iter().position(|key| key.wire.is_some_and(|it| field.is(&it)))
            {
                present |= 1 << index;
                findings.note_copy(Site { range: field.whole, frame });
            }
        }
        let stateless = |action| Stateless {
            action,
            item: container(&record.content, frame),
            nulls: Vec::new(),
        };
        codec.add_item(
            &mut items,
            named.meant(&codec.form.naming).as_deref(),
            (present, &readings),
            stateless,
            self.rules,
        );
        findings.found[node] = Found::Inline(items);
        Ok(())
    }
}

pub(super) fn fill(fill: &Fill<'_>, edits: &mut Edits<'_>) {
    let Found::Inline(items) = fill.findings.at_end(fill.target.path) else { return };
    for Stateless { action, item, .. } in &items.stateless {
        let fields = fill.codec.priors.of(*action).parts.iter().flat_map(|part| &part.protobuf);
        edits.replace(item.tail.clone(), fields.copied().collect());
    }
}
