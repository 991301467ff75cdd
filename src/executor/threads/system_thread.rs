//! Asks Linux for a thread's name, and whether the thread is running or blocked.

use std::fs;

/// The system's id of one of this process's threads.
#[derive(Clone, Copy)]
pub(crate) struct SystemThread(i32);

impl SystemThread {
    /// `None` on the systems that do not show a thread's state.
    #[allow(unreachable_code, reason = "the last line is for the other systems")]
    pub(crate) fn current() -> Option<SystemThread> {
        #[cfg(any(target_os = "linux", target_os = "android"))]
        return Some(SystemThread(rustix::thread::gettid().as_raw_pid()));
        None
    }

    pub(crate) fn id(self) -> u32 {
        self.0.unsigned_abs()
    }

    /// The name that `top` shows. `None` if the thread is gone.
    pub(crate) fn name(self) -> Option<String> {
        let line = fs::read(format!("/proc/self/task/{}/comm", self.0)).ok()?;
        Some(String::from_utf8_lossy(line.strip_suffix(b"\n")?).into_owned())
    }

    /// Whether the thread is on a CPU or waiting for one. `None` if the thread is gone.
    pub(crate) fn is_runnable(self) -> Option<bool> {
        let stat = fs::read(format!("/proc/self/task/{}/stat", self.0)).ok()?;
        // The state follows the thread's name, which is in brackets and may hold any bytes.
        let name_end = stat.iter().rposition(|byte| *byte == b')')?;
        Some(stat[name_end..].starts_with(b") R"))
    }
}

#[cfg(all(test, target_os = "linux", not(coremax_model)))]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::SystemThread;

    #[test]
    fn a_blocked_thread_is_not_runnable_whatever_its_name() {
        let ((to_test, from_thread), (wake, woken)) = (mpsc::channel(), mpsc::channel::<()>());
        let body = move || {
            let me = SystemThread::current().unwrap();
            to_test.send((me, me.is_runnable())).unwrap();
            woken.recv().unwrap_err();
        };
        let builder = thread::Builder::new().name("a) R (b".into());
        let thread = builder.spawn(body).unwrap();
        let (other, saw_itself) = from_thread.recv().unwrap();
        assert_eq!(saw_itself, Some(true));
        while other.is_runnable().unwrap() {
            thread::yield_now();
        }
        drop(wake);
        thread.join().unwrap();
    }
}
