//! Fields on the wire, and what tells one from another.

use std::ops::Range;

use bytes::Buf;
use compact_str::CompactString;
use prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint, skip_field,
};
use prost_reflect::FieldDescriptor;

use super::scalar::Scalar;

/// What the scan needs of a field's descriptor.
#[derive(Debug, Clone, Copy)]
pub struct WireField {
    pub number: u32,
    pub wire_type: WireType,
    /// Absent for a message, and for a type that cannot be a name.
    pub scalar: Option<Scalar>,
    /// It is repeated numbers, which a parser takes packed or one by one.
    may_be_packed: bool,
}

impl WireField {
    pub fn of(field: &FieldDescriptor) -> Self {
        let wire_type =
            if field.is_group() { WireType::StartGroup } else { field.kind().wire_type() };
        let may_be_packed =
            field.is_list() && !field.is_group() && wire_type != WireType::LengthDelimited;
        Self { number: field.number(), wire_type, scalar: Scalar::of(&field.kind()), may_be_packed }
    }
}

/// Writes a message, a string or packed numbers, whose content is `parts` in their order.
pub fn put_bytes(field: WireField, parts: &[&[u8]], out: &mut Vec<u8>) {
    encode_key(field.number, WireType::LengthDelimited, out);
    encode_varint(parts.iter().map(|part| part.len() as u64).sum(), out);
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// The message does not parse.
pub struct Invalid;

impl From<prost::DecodeError> for Invalid {
    fn from(_: prost::DecodeError) -> Self {
        Self
    }
}

/// One field on the wire. The ranges are offsets into the whole body.
pub struct WireRecord {
    pub number: u32,
    pub wire_type: WireType,
    pub whole: Range<usize>,
    /// Where a length is written, if the field has one.
    pub prefix: Range<usize>,
    /// The bytes that the length covers.
    pub content: Range<usize>,
    /// The value of a number.
    pub bits: u64,
}

impl WireRecord {
    /// Reads the field at the start of `within`, and moves that start behind it.
    pub fn read(body: &[u8], within: &mut Range<usize>) -> Result<Self, Invalid> {
        let mut rest = &body[within.clone()];
        let key = decode_key(&mut rest)?;
        Self::behind(key, rest, within)
    }

    /// `rest` is what `within` has behind the key.
    #[inline]
    fn behind(
        (number, wire_type): (u32, WireType),
        mut rest: &[u8],
        within: &mut Range<usize>,
    ) -> Result<Self, Invalid> {
        let position = |rest: &[u8]| within.end - rest.len();
        let after_key = position(rest);
        let bits = match wire_type {
            WireType::Varint | WireType::LengthDelimited => decode_varint(&mut rest)?,
            WireType::ThirtyTwoBit => rest.try_get_u32_le().map_err(|_| Invalid)?.into(),
            WireType::SixtyFourBit => rest.try_get_u64_le().map_err(|_| Invalid)?,
            // prost follows groups to a depth of 100.
            WireType::StartGroup | WireType::EndGroup => {
                skip_field(wire_type, number, &mut rest, DecodeContext::default()).map(|()| 0)?
            }
        };
        let start = position(rest);
        let length = match wire_type {
            WireType::LengthDelimited if bits > rest.len() as u64 => return Err(Invalid),
            WireType::LengthDelimited => bits as usize,
            _ => 0,
        };
        let whole = std::mem::replace(&mut within.start, start + length)..start + length;
        let (prefix, content) = (after_key..start, start..start + length);
        Ok(Self { number, wire_type, whole, prefix, content, bits })
    }

    pub fn is(&self, field: &WireField) -> bool {
        self.number == field.number && (self.wire_type == field.wire_type || self.is_packed(field))
    }

    fn is_packed(&self, field: &WireField) -> bool {
        field.may_be_packed && self.wire_type == WireType::LengthDelimited
    }

    /// All of it behind its key.
    pub fn value(&self) -> Range<usize> {
        self.prefix.start..self.whole.end
    }

    /// Calls `visit` with each number if they are packed, and otherwise with itself.
    pub fn each_element(
        &self,
        field: &WireField,
        body: &[u8],
        mut visit: impl FnMut(&Self) -> Result<(), Invalid>,
    ) -> Result<(), Invalid> {
        if !self.is_packed(field) {
            return visit(self);
        }
        let mut rest = self.content.clone();
        while !rest.is_empty() {
            visit(&Self::behind((field.number, field.wire_type), &body[rest.clone()], &mut rest)?)?;
        }
        Ok(())
    }

    pub fn name(&self, scalar: Scalar, body: &[u8]) -> Result<CompactString, Invalid> {
        match scalar {
            Scalar::String => {
                CompactString::from_utf8(&body[self.content.clone()]).or(Err(Invalid))
            }
            integer => Ok(integer.digits(self.bits)),
        }
    }
}
