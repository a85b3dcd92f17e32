//! Candidates, inline state, columns and defaults in protobuf, against a model.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sordino::fuzz::protobuf_shapes(bytes);
});
