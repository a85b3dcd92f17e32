//! The two formats of a body, and a value that is ready to be written in either.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// With a schema, this is ProtoJSON.
    Json,
    /// Only a codec with a schema reads this.
    Protobuf,
}

/// The protobuf form is empty without a schema.
#[derive(Debug, Clone, Default)]
pub struct Encoded {
    pub json: String,
    pub protobuf: Vec<u8>,
}

impl Encoded {
    pub fn bytes(&self, format: Format) -> &[u8] {
        match format {
            Format::Json => self.json.as_bytes(),
            Format::Protobuf => &self.protobuf,
        }
    }
}
