//! Prints the SHA-256 of every file under a directory, as `sha256sum` would.
//!
//! The files are a stream that is mapped through a pool, so memory stays flat however many there
//! are. Usage: `checksum [DIRECTORY]`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitCode;

use coremax::{CancelToken, Pool, cancellable};
use futures::{Stream, StreamExt, stream};
use indicatif::ProgressBar;
use sha2::{Digest, Sha256};
use walkdir::{DirEntry, WalkDir};

/// Enough to keep the workers busy behind one large file.
const IN_FLIGHT: usize = 64;
const CHUNK: usize = 64 * 1024;

fn in_path(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{path:?}: {error}"))
}

/// The files in name order. Pipes and devices are left out, since reading one may never end.
fn files(root: &Path) -> impl Iterator<Item = io::Result<PathBuf>> + Send + use<> {
    let entries = WalkDir::new(root).sort_by_file_name().into_iter();
    let explain = |error: walkdir::Error| {
        let path = error.path().map(Path::to_owned).unwrap_or_default();
        in_path(
            &path,
            error
                .into_io_error()
                .unwrap_or_else(|| io::Error::other("a loop")),
        )
    };
    let paths = entries.map(move |entry| entry.map(DirEntry::into_path).map_err(explain));
    paths.filter(|path| {
        path.as_ref()
            .map_or(true, |path: &PathBuf| path.is_file() || !path.exists())
    })
}

/// Advances a blocking iterator on the pool.
fn on_pool<I>(pool: &Pool, items: I) -> impl Stream<Item = I::Item>
where
    I: Iterator<Item: Send> + Send + 'static,
{
    stream::unfold(items, async |mut items| {
        let next = pool.run(move || Some((items.next()?, items))).await;
        next.expect("the pool is open and the walk does not panic")
    })
}

fn hash(path: &Path, token: &CancelToken) -> io::Result<String> {
    let (mut file, mut hasher, mut chunk) = (File::open(path)?, Sha256::new(), vec![0; CHUNK]);
    loop {
        token.check()?;
        match file.read(&mut chunk)? {
            0 => {
                return Ok(hasher
                    .finalize()
                    .iter()
                    .map(|byte| format!("{byte:02x}"))
                    .collect());
            }
            length => hasher.update(&chunk[..length]),
        }
    }
}

/// A line of output. One whose name needed escapes starts with a backslash.
fn line(path: io::Result<PathBuf>, token: &CancelToken) -> io::Result<Vec<u8>> {
    let path = path?;
    let digest = hash(&path, token).map_err(|error| in_path(&path, error))?;
    let name = path.as_os_str().as_encoded_bytes();
    let escape = |byte: &u8| match byte {
        b'\\' | b'\n' | b'\r' => byte.escape_ascii().collect(),
        _ => vec![*byte],
    };
    let escaped: Vec<u8> = name.iter().flat_map(escape).collect();
    let mark = if escaped == name { "" } else { "\\" };
    Ok([mark.as_bytes(), digest.as_bytes(), b"  ", &escaped, b"\n"].concat())
}

/// Returns how many files could not be read.
async fn checksum(root: &Path, bar: &ProgressBar, mut out: impl Write) -> io::Result<usize> {
    let pool = Pool::builder()
        .name("checksum")
        .build()
        .expect("the defaults are valid");
    let all = files(root);
    bar.set_length(pool.run(move || all.count()).await? as u64);

    let hash = |path| pool.run(cancellable(move |token| line(path, token)));
    let mut lines = pin!(on_pool(&pool, files(root)).map(hash).buffered(IN_FLIGHT));
    let mut unreadable = 0;
    while let Some(line) = lines.next().await {
        match line? {
            Ok(line) => bar.suspend(|| out.write_all(&line))?,
            Err(error) => {
                bar.suspend(|| eprintln!("checksum: {error}"));
                unreadable += 1;
            }
        }
        bar.inc(1);
    }
    bar.finish_and_clear();
    Ok(unreadable)
}

#[tokio::main]
async fn main() -> ExitCode {
    let root = std::env::args_os().nth(1).unwrap_or_else(|| ".".into());
    match checksum(root.as_ref(), &ProgressBar::no_length(), io::stdout()).await {
        Ok(0) => return ExitCode::SUCCESS,
        Ok(unreadable) => eprintln!("checksum: {unreadable} could not be read"),
        Err(error) => eprintln!("checksum: {error}"),
    }
    ExitCode::FAILURE
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn it_matches_sha256sum_and_goes_on_after_an_unreadable_file() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let root = folder.path();
    std::fs::create_dir(root.join("c"))?;
    std::os::unix::fs::symlink("nowhere", root.join("b, a broken link"))?;
    let paths = ["a", "c/back\\slash", "c/new\nline", "é"].map(|name| root.join(name));
    for (n, path) in paths.iter().enumerate() {
        std::fs::write(path, vec![7; n * (CHUNK + 1)])?;
    }

    let (bar, mut ours) = (ProgressBar::hidden(), Vec::new());
    assert_eq!(checksum(root, &bar, &mut ours).await?, 1);
    assert_eq!(
        ours,
        std::process::Command::new("sha256sum")
            .args(paths)
            .output()?
            .stdout
    );
    assert_eq!(bar.position(), 5);
    Ok(())
}
