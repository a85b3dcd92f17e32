//! The `grpc-timeout` header, on any bytes, against its grammar.

#![no_main]

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    let is_valid = matches!(value, [digits @ .., b'H' | b'M' | b'S' | b'm' | b'u' | b'n']
        if (1..=8).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit));
    assert_eq!(sordino::fuzz::grpc_timeout(value).is_some(), is_valid);
});
