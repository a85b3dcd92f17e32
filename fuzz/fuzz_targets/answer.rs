//! The decisions in a JSON answer, against a model.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sordino::fuzz::answer(bytes);
});
