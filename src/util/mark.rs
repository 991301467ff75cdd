//! Lets a model assert that some schedule has reached the code that it is meant to test.

/// Notes that `case` has occurred. Outside the models it does nothing.
#[inline(always)]
pub(crate) fn mark(_case: &'static str) {
    #[cfg(all(test, coremax_model))]
    crate::tests::models::saw(_case);
}
