//! Takes a request's tenant from its header, so that no customer can crowd out the others.

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;

use crate::app::App;

/// The gateway that authenticates clients must set this. A client that could choose its own tenant
/// could also take many shares.
pub const HEADER: &str = "x-tenant";

/// The service, with pools whose tasks belong to the request's tenant. Requests that have no tenant
/// share as one.
pub struct ForTenant(pub App);

impl FromRequestParts<App> for ForTenant {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self, Self::Rejection> {
        match request.headers.get(HEADER).map(|name| name.to_str()) {
            None => Ok(ForTenant(app.clone())),
            Some(Ok(name)) => Ok(ForTenant(app.for_tenant(name))),
            Some(Err(_)) => Err((StatusCode::BAD_REQUEST, "X-Tenant must be ASCII text")),
        }
    }
}
