//! How the pipeline tells its caller what it is doing. By default it tells nothing.

use std::{
    fmt::{self, Display},
    time::Duration,
};

use awr_data::hub;
use awr_vlm::Source;
use indicatif::{DecimalBytes, HumanDuration};

pub trait Reporter: Send + Sync {
    /// Something that the user should know. Two stages may well give the same note.
    fn note(&self, _text: &str) {}

    /// A stage of `total` parts begins, `done` of them behind it. It ends when the result is dropped.
    fn progress(&self, _label: &str, _done: usize, _total: usize) -> Box<dyn Progress> {
        Box::new(Silent)
    }

    fn downloads(&self) -> hub::Progress<'_> {
        &|_| {}
    }

    /// While this is set, ending the program would lose work. The pipeline then asks [`Self::should_stop`] after
    /// every step, and on a yes saves and returns [`Stopped`].
    fn set_unsaved(&self, _unsaved: bool) {}

    fn should_stop(&self) -> bool {
        false
    }
}

pub trait Progress: Sync {
    fn advance(&self, _parts: usize) {}

    fn status(&self, _text: String) {}
}

/// The error of a training that was asked to stop, and has saved this step.
#[derive(Debug)]
pub struct Stopped(pub usize);

impl Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Stopped, and saved after step {}.", self.0)
    }
}

pub struct Silent;

impl Reporter for Silent {}

impl Progress for Silent {}

impl dyn Reporter + '_ {
    pub fn notes(&self, texts: &[String]) {
        texts.iter().for_each(|text| self.note(text));
    }

    /// A model whose downloads are reported.
    pub(crate) fn source<'a>(&'a self, name: &'a str) -> Source<'a> {
        Source { name, progress: self.downloads() }
    }
}

pub fn bytes(count: u64) -> impl Display {
    DecimalBytes(count)
}

pub fn duration(seconds: f64) -> impl Display {
    HumanDuration(Duration::try_from_secs_f64(seconds.max(1.)).unwrap_or_default())
}
