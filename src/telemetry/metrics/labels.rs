//! What a caller's text may be, and becomes, as the value of a label.

/// The label of a value that is absent.
pub const NONE: &str = "_none";
/// The label of a value that is past a cap.
pub const OTHER: &str = "_other";

const MAX_LABEL_BYTES: usize = 128;

/// Whether a caller's text may become a label value.
pub fn fits_a_label(text: &str) -> bool {
    text.len() <= MAX_LABEL_BYTES && !text.contains(char::is_control)
}
