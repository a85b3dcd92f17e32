//! Manifests are written back as they were read, and injecting twice is the same as once.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sordino::fuzz::manifests(input));
