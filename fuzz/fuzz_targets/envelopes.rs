//! The messages of a Connect stream, however its bytes are split.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sordino::fuzz::envelopes(bytes);
});
