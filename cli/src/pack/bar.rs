//! Progress on standard error: a bar on a terminal, and a line now and then in a log.

use std::time::{Duration, Instant};

use deltastep_pack::{Progress, Stage};
use indicatif::{ProgressBar, ProgressStyle};

use crate::console;

const TEMPLATE: &str = "{prefix} [{wide_bar}] {bytes}/{total_bytes}, {eta} left";

/// Between two lines in a log.
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// Shows one download or the packing at a time. Each bar goes when its work ends.
pub struct Bar {
    current: Option<ProgressBar>,
    logged: Instant,
}

impl Bar {
    /// Shows nothing yet.
    pub fn new() -> Self {
        Self { current: None, logged: Instant::now() }
    }

    /// Brings the display up to date.
    pub fn show(&mut self, progress: Progress<'_>) {
        let Progress { stage, name, done_bytes, total_bytes, .. } = progress;
        if stage == Stage::FromCache {
            console::note(format_args!(
                "the hub does not give {name}, so the copy in its cache is used"
            ));
        }
        if done_bytes >= total_bytes {
            // An unfinished bar clears its line when it is dropped.
            self.current = None;
            return;
        }
        let bar = self.current.get_or_insert_with(|| {
            let title = match stage {
                Stage::Download => format!("downloading {}", name.escape_debug()),
                _ => "packing".to_owned(),
            };
            let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
            ProgressBar::new(total_bytes).with_style(style.progress_chars("=> ")).with_prefix(title)
        });
        bar.set_position(done_bytes);
        if bar.is_hidden() && self.logged.elapsed() >= LOG_PERIOD {
            let (done, total) = (console::size(done_bytes), console::size(total_bytes));
            console::note(format_args!("{}: {done} of {total}", bar.prefix()));
            self.logged = Instant::now();
        }
    }
}
