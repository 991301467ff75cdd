//! One module for each cargo feature.

#[cfg(feature = "prometheus")]
pub mod prometheus;
#[cfg(feature = "rayon")]
mod rayon;
#[cfg(feature = "serde")]
mod serde;
#[cfg(feature = "tower")]
pub mod tower;
