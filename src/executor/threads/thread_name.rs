//! The name that the operating system shows for a thread.

/// Linux cuts the end off a long name, which is what tells a pool's threads apart. This cuts the
/// middle instead. The name that Rust knows stays whole.
#[cfg(all(target_os = "linux", not(coremax_model)))]
pub(crate) fn keep_suffix_visible() {
    /// Linux has 16 bytes for a name and its terminator.
    const MAX_BYTES: usize = 15;

    fn shorten(name: &str) -> Option<String> {
        let (head, suffix) = name.split_at(name.rfind('-')?);
        let room = MAX_BYTES.checked_sub(suffix.len())?;
        let head = (0..=room).rev().find_map(|end| head.get(..end))?;
        Some(format!("{head}{suffix}"))
    }

    // A thread factory may have given the thread a name of its own.
    let is_unchanged = |name: &str| {
        rustix::thread::name().is_ok_and(|shown| name.as_bytes().starts_with(shown.as_bytes()))
    };
    if let Some(name) = std::thread::current().name()
        && name.len() > MAX_BYTES
        && is_unchanged(name)
        && let Some(Ok(short)) = shorten(name).map(std::ffi::CString::new)
    {
        let _ = rustix::thread::set_name(&short);
    }
}

/// Other systems allow longer names, and a model's threads are not the system's.
#[cfg(not(all(target_os = "linux", not(coremax_model))))]
pub(crate) fn keep_suffix_visible() {}
