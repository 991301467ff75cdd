//! The routes, and the handlers that need only a few lines.

use axum::Router;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use coremax::Pool;

use crate::app::App;
use crate::failure::Failure;
use crate::store;
use crate::tenant::ForTenant;
use crate::{events, export, transfer};

pub fn router(app: App) -> Router {
    let routes = Router::new()
        .route("/users/{name}", put(add_user))
        .route("/report/{rows}", get(report))
        .route("/transfer/{from}/{to}/{amount}", post(transfer::handle))
        .route("/events/{name}", put(events::handle))
        .route("/export", get(export::handle));
    #[cfg(feature = "prometheus")]
    let routes = routes.route("/metrics", metrics());
    routes.with_state(app)
}

/// What every pool is doing. Tenants' keys are in it, so it must not be served to the public.
pub fn dump_router() -> Router {
    let dump = |pool: &Pool| format!("{}\n\n", pool.dump());
    Router::new().route(
        "/dump",
        get(move || async move { String::from_iter(Pool::all().iter().map(dump)) }),
    )
}

async fn add_user(
    ForTenant(app): ForTenant,
    Path(name): Path<String>,
    password: Bytes,
) -> Result<StatusCode, Failure> {
    let login = app
        .hashing
        .try_run(move || store::hash_password(&password))
        .await??;
    let added = app
        .query(move |db| store::add_user(db, &name, &login))
        .await?;
    Ok(if added {
        StatusCode::CREATED
    } else {
        StatusCode::CONFLICT
    })
}

async fn report(ForTenant(app): ForTenant, Path(rows): Path<i64>) -> Result<String, Failure> {
    Ok(app
        .query(move |db| store::report(db, rows))
        .await?
        .to_string())
}

#[cfg(feature = "prometheus")]
fn metrics() -> axum::routing::MethodRouter<App> {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let collector = coremax::prometheus::PoolCollector::all();
    let mut registry = prometheus_client::registry::Registry::default();
    registry.register_collector(Box::new(collector));
    let registry = std::sync::Arc::new(registry);
    get(move || async move {
        let mut page = String::new();
        prometheus_client::encoding::text::encode(&mut page, &registry)?;
        Ok::<_, Failure>(([(axum::http::header::CONTENT_TYPE, OPEN_METRICS)], page))
    })
}
