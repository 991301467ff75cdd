//! The command line.

use std::path::PathBuf;
use std::{env, fs, process};

const USAGE: &str = "\
Arguments, in any order:
  WORD...          run only the rows whose names contain one of the words
  --samples N      take N samples of each contender
  --targets        print each ratio's target, and mark those that are missed
  --baseline PATH  also run the first contender of PATH, another build of this benchmark
  --only NAMES     keep only these contenders, separated by commas, beside the first";

/// Odd, so that the median is a sample, and enough for the quartiles to leave out two at each end.
const DEFAULT_SAMPLES: usize = 9;

pub struct Args {
    pub words: Vec<String>,
    pub samples: usize,
    pub targets: bool,
    pub baseline: Option<PathBuf>,
    pub only: Option<Vec<String>>,
}

impl Args {
    pub fn parse() -> Result<Args, String> {
        let mut parsed = Args {
            words: Vec::new(),
            samples: DEFAULT_SAMPLES,
            targets: false,
            baseline: None,
            only: None,
        };
        // cargo adds `--bench`, which must not pass for the value of the flag before it.
        let mut args = env::args().skip(1).filter(|arg| arg != "--bench");
        while let Some(arg) = args.next() {
            let mut value = || args.next().ok_or(format!("{arg} needs a value"));
            match arg.as_str() {
                "--samples" => {
                    let count = value()?.parse().ok().filter(|count| *count > 0);
                    parsed.samples = count.ok_or("--samples needs a count above 0")?;
                }
                "--targets" => parsed.targets = true,
                "--baseline" => {
                    // Made absolute, or a bare file name would be looked for in `PATH`.
                    let path = value()?;
                    let found = fs::canonicalize(&path);
                    parsed.baseline = Some(found.map_err(|error| format!("{path}: {error}"))?);
                }
                "--only" => parsed.only = Some(value()?.split(',').map(String::from).collect()),
                _ if arg.starts_with('-') => return Err(format!("{arg} is not an argument")),
                _ => parsed.words.push(arg),
            }
        }
        Ok(parsed)
    }

    pub fn keeps_row(&self, name: &str) -> bool {
        self.words.is_empty() || self.words.iter().any(|word| name.contains(word))
    }

    pub fn keeps_rival(&self, name: &str) -> bool {
        let only = self.only.as_ref();
        only.is_none_or(|names| names.iter().any(|kept| kept == name))
    }
}

pub fn exit_with_usage(problem: &str) -> ! {
    eprintln!("{problem}\n\n{USAGE}");
    process::exit(1)
}
