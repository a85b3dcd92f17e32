//! The readers of traffic files and of a page of metrics, on any bytes, for panics and memory.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sordino::fuzz::traffic(input));
