//! Reads the text of a config file, a schema or manifests.

use std::io::{self, Read};
use std::path::Path;

pub const NOT_UTF8: &str = "is not UTF-8; save the file as UTF-8";

pub fn read(path: &Path, max_mib: u64) -> io::Result<Vec<u8>> {
    read_from(std::fs::File::open(path)?, max_mib)
}

pub fn read_from(reader: impl Read, max_mib: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take((max_mib << 20) + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_mib << 20 {
        return Err(io::Error::other(format!("it is larger than {max_mib} MiB")));
    }
    Ok(bytes)
}

/// UTF-8, or UTF-16 with a BOM as Windows tools write it. The error is the first line that is neither.
pub fn decode(bytes: &[u8]) -> Result<String, u64> {
    let mut builder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let mut decoded = Vec::new();
    let read = builder.utf8_passthru(true).strip_bom(true).build(bytes).read_to_end(&mut decoded);
    read.expect("reading from memory cannot fail");
    String::from_utf8(decoded).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        valid.split(|&byte| byte == b'\n').count() as u64
    })
}
