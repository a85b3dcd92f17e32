/// `Cap` is given no limit here: it counts, and the proxy sheds load by that count.
#[global_allocator]
static ALLOCATOR: cap::Cap<mimalloc::MiMalloc> = cap::Cap::new(mimalloc::MiMalloc, usize::MAX);

fn main() -> std::process::ExitCode {
    sordino::cli::run(|| ALLOCATOR.allocated())
}
