//! The status that each error is answered with.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use coremax::{JoinError, JoinErrorKind};

use crate::store::BoxError;

pub struct Failure(BoxError);

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Failure {
        Failure(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self.0.downcast_ref().map(JoinError::kind) {
            Some(JoinErrorKind::Rejected | JoinErrorKind::Shutdown) => (
                StatusCode::SERVICE_UNAVAILABLE,
                [(header::RETRY_AFTER, "1")],
            )
                .into_response(),
            Some(JoinErrorKind::TimedOut) => StatusCode::GATEWAY_TIMEOUT.into_response(),
            _ => {
                eprintln!("a request failed: {}", self.0);
                StatusCode::INTERNAL_SERVER_ERROR.into_response()
            }
        }
    }
}
