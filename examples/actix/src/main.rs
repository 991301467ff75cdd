use actix_web::{App, HttpResponse, HttpServer, web};
use coremax::Pool;
use std::{env, io, thread, time::Duration};

async fn save(pool: web::Data<Pool>) -> HttpResponse {
    pool.enqueue(|| {
        thread::sleep(Duration::from_millis(10));
        println!("saved");
    });
    HttpResponse::Accepted().finish()
}

#[actix_web::main]
async fn main() -> io::Result<()> {
    // Built here and not in the closure, so that all of actix's workers share it.
    let pool = web::Data::new(Pool::fixed(2));
    let shared = pool.clone();
    let app = move || {
        App::new()
            .app_data(shared.clone())
            .route("/", web::post().to(save))
    };
    let address = env::args().nth(1).unwrap_or("127.0.0.1:8080".into());
    // Without this setting, a handler runs on after its client has left.
    let server = HttpServer::new(app)
        .h1_allow_half_closed(false)
        .bind(address)?;
    println!("listening on {}", server.addrs()[0]);
    server.run().await?; // This returns after SIGTERM or Ctrl-C.

    let report = pool.shutdown_timeout(Duration::from_secs(20)).await;
    // Any tasks that were told to stop at that deadline get a moment to return.
    pool.await_termination_timeout(Duration::from_secs(2)).await;
    if !report.terminated || report.refused + report.panicked > 0 {
        return Err(io::Error::other(format!("work was lost: {report:?}")));
    }
    Ok(())
}
