//! Results go to stdout; notes and progress go to stderr.

use std::{
    collections::BTreeSet,
    fmt::Display,
    io::{ErrorKind, Write, stderr, stdout},
    sync::{
        Arc, LazyLock, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use awr_data::hub::{self, Transfer};
use awr_run::reporter::{Progress, Reporter, bytes, duration};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

/// Between lines of progress, when stderr is a log file.
const LOG_INTERVAL: Duration = Duration::from_secs(15);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A reader that has seen enough, such as `head`, stops neither the work nor the program.
pub fn result(text: impl Display) -> Result<()> {
    match writeln!(stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the results to stdout"),
    }
}

pub fn note(text: impl Display) {
    BARS.suspend(|| writeln!(stderr(), "{text}").ok());
}

#[derive(Default)]
pub struct Terminal {
    said: Mutex<BTreeSet<String>>,
    unsaved: AtomicBool,
    stopping: AtomicBool,
}

impl Terminal {
    /// Ctrl-C and SIGTERM end the program at once, unless there is work to save first.
    pub fn catching_signals() -> Result<Arc<Self>> {
        let terminal = Arc::new(Self::default());
        let own = terminal.clone();
        ctrlc::set_handler(move || {
            match (own.unsaved.load(Ordering::SeqCst), own.stopping.swap(true, Ordering::SeqCst)) {
                (true, false) => note("Saving after this step; press Ctrl-C again to stop without that"),
                (true, true) => exit_stopped("Stopped. The steps since the last checkpoint are lost."),
                (false, _) => exit_stopped("Stopped. All that was finished is saved."),
            }
        })?;
        Ok(terminal)
    }
}

/// With the exit code that shells give a program that Ctrl-C has ended.
pub fn exit_stopped(state: impl Display) -> ! {
    note(format_args!("{state} Run the same command again to go on."));
    std::process::exit(130)
}

impl Reporter for Terminal {
    fn note(&self, text: &str) {
        if self.said.lock().unwrap_or_else(PoisonError::into_inner).insert(text.into()) {
            note(text);
        }
    }

    fn progress(&self, label: &str, done: usize, total: usize) -> Box<dyn Progress> {
        Box::new(Bar::new(label, done, total))
    }

    fn downloads(&self) -> hub::Progress<'_> {
        &download
    }

    fn set_unsaved(&self, unsaved: bool) {
        self.unsaved.store(unsaved, Ordering::SeqCst);
    }

    fn should_stop(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }
}

/// A bar on a terminal, and a line now and then elsewhere. Both show the time left.
struct Bar {
    bar: ProgressBar,
    logged: Mutex<Instant>,
}

impl Bar {
    fn new(label: &str, done: usize, total: usize) -> Self {
        let style = ProgressStyle::with_template("{prefix} {bar:24} {pos}/{len}, {eta} left  {wide_msg}");
        let bar = (BARS.add(ProgressBar::new(total as u64)))
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_prefix(label.to_string())
            .with_position(done as u64);
        bar.reset_eta();
        Self { bar, logged: Mutex::new(Instant::now()) }
    }
}

impl Progress for Bar {
    fn advance(&self, parts: usize) {
        let bar = &self.bar;
        bar.inc(parts as u64);
        if let Ok(mut logged) = self.logged.try_lock()
            && bar.is_hidden()
            && logged.elapsed() > LOG_INTERVAL
        {
            *logged = Instant::now();
            let (done, total, left) =
                (bar.position(), bar.length().unwrap_or(0), duration(bar.eta().as_secs_f64()));
            note(format!("{} {done}/{total}, {left} left  {}", bar.prefix(), bar.message()).trim_end());
        }
    }

    fn status(&self, text: String) {
        self.bar.set_message(text);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Shows the downloads that are large enough to wait for.
pub fn download(transfer: &Transfer) {
    static CURRENT: Mutex<Option<Bar>> = Mutex::new(None);
    let Ok(mut current) = CURRENT.lock() else { return };
    let [done, total] = [transfer.done, transfer.total].map(|bytes| (bytes / 1_000_000) as usize);
    if total < 10 {
        return;
    }
    let progress = current.get_or_insert_with(|| {
        note(format_args!("Downloading {} ({})", transfer.file, bytes(transfer.total)));
        Bar::new("MB", done, total)
    });
    progress.advance(done.saturating_sub(progress.bar.position() as usize));
    if transfer.done == transfer.total {
        *current = None;
    }
}
