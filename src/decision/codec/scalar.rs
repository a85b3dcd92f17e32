//! The protobuf types whose values can be names.

use compact_str::{CompactString, ToCompactString};
use prost_reflect::Kind;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scalar {
    String,
    /// An enum is read as one of these too.
    Int32,
    Int64,
    Uint32,
    Uint64,
    ZigZag32,
    ZigZag64,
}

impl Scalar {
    pub fn of(kind: &Kind) -> Option<Self> {
        Some(match kind {
            Kind::String => Self::String,
            Kind::Enum(_) | Kind::Int32 | Kind::Sfixed32 => Self::Int32,
            Kind::Int64 | Kind::Sfixed64 => Self::Int64,
            Kind::Uint32 | Kind::Fixed32 => Self::Uint32,
            Kind::Uint64 | Kind::Fixed64 => Self::Uint64,
            Kind::Sint32 => Self::ZigZag32,
            Kind::Sint64 => Self::ZigZag64,
            Kind::Double | Kind::Float | Kind::Bool | Kind::Bytes | Kind::Message(_) => {
                return None;
            }
        })
    }

    /// Whether a value of this type can have exactly this text.
    pub fn holds(self, name: &str) -> bool {
        let range = match self {
            Self::String => return true,
            Self::Int32 | Self::ZigZag32 => i32::MIN.into()..=i32::MAX.into(),
            Self::Int64 | Self::ZigZag64 => i64::MIN.into()..=i64::MAX.into(),
            Self::Uint32 => 0..=u32::MAX.into(),
            Self::Uint64 => 0..=u64::MAX.into(),
        };
        name.parse().is_ok_and(|number: i128| range.contains(&number) && number.to_string() == name)
    }

    /// The digits of an integer, from its bits on the wire.
    pub fn digits(self, bits: u64) -> CompactString {
        self.value(bits).to_compact_string()
    }

    pub fn value(self, bits: u64) -> i128 {
        let unzigzag = |bits: u64| (bits >> 1) as i64 ^ -((bits & 1) as i64);
        match self {
            Self::Int32 => (bits as i32).into(),
            Self::Int64 => (bits as i64).into(),
            Self::Uint32 => (bits as u32).into(),
            Self::Uint64 | Self::String => bits.into(),
            Self::ZigZag32 => unzigzag(u64::from(bits as u32)).into(),
            Self::ZigZag64 => unzigzag(bits).into(),
        }
    }
}
