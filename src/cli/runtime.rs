//! The runtime of the commands that wait for something.

use super::Error;

/// Runs a command's main future on this thread.
pub fn block_on<T>(main: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build_local(Default::default())?;
    let done = runtime.block_on(main);
    runtime.shutdown_background();
    done
}
