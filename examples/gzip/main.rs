//! Uploads through a blocking gzip decoder, and downloads through an encoder, in bounded memory.
//!
//! With no arguments it stores one file and reads it back. With `--serve ADDR` it serves until Ctrl-C:
//!
//! - `PUT /files/NUMBER` takes gzip data, and stores what that holds.
//! - `GET /files/NUMBER` gives the file as gzip data.

mod files;

use std::error::Error;
use std::io::{self, Read};
use std::time::Duration;

use files::Files;
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::read::GzEncoder;
use tokio::net::TcpListener;

/// How long a client that sends or takes nothing may hold a worker.
const IDLE_LIMIT: Duration = Duration::from_secs(30);

async fn store_and_read_back(url: &str) -> Result<(), Box<dyn Error>> {
    let text = "the same line, again and again\n".repeat(10_000);
    let mut packed = Vec::new();
    GzEncoder::new(text.as_bytes(), Compression::fast()).read_to_end(&mut packed)?;
    println!("Uploading {} bytes as {}.", text.len(), packed.len());
    let http = reqwest::Client::builder().no_proxy().build()?;
    http.put(url)
        .body(packed)
        .send()
        .await?
        .error_for_status()?;

    let packed = http.get(url).send().await?.bytes().await?;
    if io::read_to_string(MultiGzDecoder::new(&*packed))? != text {
        return Err("the download differs from the upload".into());
    }
    println!("The download is the same.");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let router = Files::new(folder.path(), IDLE_LIMIT)?.router();
    let args = Vec::from_iter(std::env::args().skip(1));
    match &args[..] {
        [] => {
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            let url = format!("http://{}/files/1", listener.local_addr()?);
            tokio::spawn(axum::serve(listener, router).into_future());
            store_and_read_back(&url).await
        }
        [flag, address] if flag == "--serve" => {
            let server = axum::serve(TcpListener::bind(address).await?, router);
            println!("Serving on http://{} until Ctrl-C", server.local_addr()?);
            let ctrl_c = async { _ = tokio::signal::ctrl_c().await };
            Ok(server.with_graceful_shutdown(ctrl_c).await?)
        }
        _ => Err("usage: gzip [--serve ADDR]".into()),
    }
}
