//! Every account as a line of CSV, streamed as the body of a response.

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use futures::{StreamExt, TryStreamExt, stream};

use crate::accounts;
use crate::failure::Failure;
use crate::tenant::ForTenant;

/// Lets the query run ahead of the socket, while a slow client holds only a few kilobytes.
const BUFFERED_LINES: usize = 64;

/// If the client leaves, the body is dropped, which cancels the query.
pub async fn handle(ForTenant(app): ForTenant) -> Result<impl IntoResponse, Failure> {
    let connection = app.connection.clone();
    let mut lines = app.exports.stream(BUFFERED_LINES, move |sender| {
        connection.try_with(|db| {
            accounts::for_each(db, |id, balance| {
                Ok(sender.send(format!("{id},{balance}\n"))?)
            })
        })
    });
    // The status waits for the first line, so that an export that cannot start gets its 503 or 504.
    let first = lines.try_next().await?;
    // A later error aborts the response, so the client cannot take a part for the whole.
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(lines));
    Ok(([(header::CONTENT_TYPE, "text/csv")], body))
}
