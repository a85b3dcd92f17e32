//! The redaction of JSON, on any bytes, against `serde_json`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    sordino::fuzz::redact(input);
});
