//! The watcher of HTTP/2 frames, on any bytes, split in every way.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    sordino::fuzz::http2_frames(input);
});
