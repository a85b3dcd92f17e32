//! Any trace headers are read without a panic, and what is passed on reads back as it was meant.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sordino::fuzz::trace_headers(input));
