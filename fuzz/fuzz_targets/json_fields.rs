//! `defaults`, `drop` and `required` in JSON, on any bytes, against a model on a parsed tree.

#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    sordino::fuzz::json_fields(body);
});
