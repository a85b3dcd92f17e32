//! Posteriors inside the candidates themselves: each item has the prior's keys, or has none.

use jiter::{JiterError, Peek};

use super::candidates::Named;
use super::scan::Scanner;
use super::values;
use crate::codec::StateKey;
use crate::codec::edits::{Edits, Fill};
use crate::codec::findings::{Findings, Found, Inline, Stateless};
use crate::codec::values::ENTRY;
use crate::policy::are_spelled_alike;

impl Scanner<'_, '_> {
    pub(super) fn inline(
        &mut self,
        findings: &mut Findings<'_>,
        keys: &[StateKey],
        peek: Peek,
    ) -> Result<Found, JiterError> {
        let mut items = Box::<Inline>::default();
        if peek != Peek::Array {
            items.is_malformed = peek != Peek::Null;
            return self.skip().map(|()| Found::Inline(items));
        }
        let mut next = self.json.known_array()?;
        while let Some(peek) = next {
            *self.is_too_long |= items.actions.len() == self.codec.bounds.items;
            if peek == Peek::Object && !*self.is_too_long {
                self.item(findings, keys, &mut items)?;
            } else {
                items.is_malformed = true;
                self.skip()?;
            }
            next = self.json.array_step()?;
        }
        Ok(Found::Inline(items))
    }

    fn item(
        &mut self,
        findings: &mut Findings<'_>,
        keys: &[StateKey],
        items: &mut Inline,
    ) -> Result<(), JiterError> {
        let codec = self.codec;
        let (mut named, mut readings) = (Named::Not, codec.unread());
        // One bit for each key that has a value.
        let (mut present, mut nulls) = (0_u64, Vec::new());
        let mut is_misspelled = false;
        let mut members = self.enter();
        let mut key = self.json.known_object()?;
        while let Some(text) = key {
            let (is_name, state) =
                (codec.form.naming.is_key(text), keys.iter().position(|it| it.is(text)));
            if !is_name && state.is_none() {
                is_misspelled |= keys.iter().any(|it| are_spelled_alike(&it.step.key, text));
            }
            let checked = codec.values.as_ref().and_then(|it| Some((it, it.child(ENTRY, text)?)));
            let (peek, start) = (self.json.peek()?, self.position());
            match checked {
                _ if is_name => named = self.named(&codec.form.naming)?,
                Some((values, node)) => values::read(&mut self.json, values, node, &mut readings)?,
                None => self.skip()?,
            }
            // A repeated key replaces the earlier value.
            if let Some(index) = state {
                nulls.retain(|&(other, _)| other != index);
                nulls.extend((peek == Peek::Null).then(|| (index, start..self.position())));
                present = present & !(1 << index) | u64::from(peek != Peek::Null) << index;
            }
            self.passed(&mut members, state.is_some(), findings);
            key = self.json.next_key()?;
        }
        items.is_misspelled |= is_misspelled && present == 0;
        let stateless = |action| Stateless { action, item: members.into_container(), nulls };
        codec.add_item(
            items,
            named.meant(&codec.form.naming).as_deref(),
            (present, &readings),
            stateless,
            self.rules,
        );
        Ok(())
    }
}

pub(super) fn fill(fill: &Fill<'_>, keys: &[StateKey], edits: &mut Edits<'_>) {
    let Found::Inline(items) = fill.findings.at_end(fill.target.path) else { return };
    for Stateless { action, item, nulls } in &items.stateless {
        let mut insert = Vec::new();
        for (index, (key, value)) in
            keys.iter().zip(&fill.codec.priors.of(*action).parts).enumerate()
        {
            if let Some((_, null)) = nulls.iter().find(|&&(at, _)| at == index) {
                edits.replace_text(null.clone(), value.json.clone().into());
                continue;
            }
            insert.reserve(fill.size / fill.missing.len() + 32);
            insert.extend((!item.is_empty || !insert.is_empty()).then_some(b','));
            for text in [&key.label, ":", &value.json] {
                insert.extend_from_slice(text.as_bytes());
            }
        }
        if !insert.is_empty() {
            edits.replace(item.tail.clone(), insert);
        }
    }
}
