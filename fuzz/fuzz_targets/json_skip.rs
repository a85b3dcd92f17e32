//! The quick skip over a JSON value takes nothing that jiter refuses.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    sordino::fuzz::json_skip(input);
});
