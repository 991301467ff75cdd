use std::error::Error;
use std::fmt;

/// A setting that cannot work. The message names the cause and the cure.
///
/// ```
/// # use coremax::{Pool};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let error = Pool::builder().max_threads(0).build().unwrap_err();
/// assert!(error.to_string().contains("set it to at least 1"));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConfigError {
    pool: String,
    message: String,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pool {:?}: {}", self.pool, self.message)
    }
}

impl Error for ConfigError {}

impl ConfigError {
    pub(crate) fn new(pool: &str, message: impl Into<String>) -> ConfigError {
        let pool = pool.to_owned();
        let message = message.into();
        ConfigError { pool, message }
    }

    pub(crate) fn fixed_size(pool: &str) -> ConfigError {
        let message = "single-thread and work-stealing pools cannot be resized; \
                       use Pool::fixed or Builder::build for a pool that can";
        ConfigError::new(pool, message)
    }
}
