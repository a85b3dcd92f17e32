//! The HTTP/1.1 client, on any response in any split, against hyper's.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [choice, wire @ ..] = input {
        sordino::fuzz::http1(wire, usize::from(choice / 2), choice % 2 == 1);
    }
});
