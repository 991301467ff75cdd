//! The CPU time of the process, on the systems where it can be read without `unsafe`.

use std::time::Duration;

#[allow(unreachable_code, reason = "the last line is for the other systems")]
pub(super) fn cpu_time() -> Option<Duration> {
    #[cfg(any(
        target_os = "linux",
        target_os = "android",
        target_os = "macos",
        target_os = "freebsd"
    ))]
    return rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime)
        .try_into()
        .ok();
    None
}
