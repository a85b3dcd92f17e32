//! The reader of traffic files, on any bytes, for panics and memory.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sordino::fuzz::traffic(input));
