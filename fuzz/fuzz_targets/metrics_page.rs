//! Any selector and any Prometheus page are read without a panic, and no label is misread.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sordino::fuzz::metrics_page(input));
