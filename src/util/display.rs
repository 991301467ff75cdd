//! `Display` for enums, in the words that settings files and Prometheus labels use.

/// Displays each variant as its name in snake case, such as `timed_out`.
macro_rules! display_in_snake_case {
    ($($type:ty),*) => {$(
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&crate::util::display::snake_case(&format!("{self:?}")))
            }
        }
    )*};
}

pub(crate) use display_in_snake_case;

pub(crate) fn snake_case(name: &str) -> String {
    let mut words = name.to_owned();
    for (at, _) in name[1..].rmatch_indices(char::is_uppercase) {
        words.insert(at + 1, '_');
    }
    words.to_lowercase()
}
