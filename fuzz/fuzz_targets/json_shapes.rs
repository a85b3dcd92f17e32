//! Candidates, inline state, columns, tensors and defaults in JSON, against a model.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sordino::fuzz::json_shapes(bytes);
});
