//! One way in which a value does not fit a schema.

use std::fmt;

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;

pub struct Fault {
    /// Where in the value it is, as a JSON Pointer.
    pub pointer: String,
    message: String,
    /// The message without the value, which an edit elsewhere in it would change.
    rule: String,
}

impl Fault {
    /// For a union it takes the faults of the member that fits best, which say more.
    pub fn collect(error: &ValidationError<'_>, faults: &mut Vec<Self>) {
        if let ValidationErrorKind::AnyOf { context }
        | ValidationErrorKind::OneOfNotValid { context } = error.kind()
        {
            let is_of_other_type = |inner: &ValidationError<'_>| {
                matches!(inner.kind(), ValidationErrorKind::Type { .. })
                    && inner.instance_path() == error.instance_path()
            };
            let best = context.iter().min_by_key(|it| (it.iter().any(is_of_other_type), it.len()));
            if let Some(errors) = best {
                return errors.iter().for_each(|inner| Self::collect(inner, faults));
            }
        }
        faults.push(Self {
            pointer: error.instance_path().to_string(),
            message: error.to_string(),
            rule: error.masked().to_string(),
        });
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.pointer == other.pointer && self.rule == other.rule
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.pointer.is_empty() {
            write!(formatter, "at {}, ", self.pointer)?;
        }
        formatter.write_str(&self.message)
    }
}
