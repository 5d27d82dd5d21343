//! How the pipeline tells its caller what it is doing. By default it tells nothing.

use std::{fmt::Display, time::Duration};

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
}

pub trait Progress: Sync {
    fn advance(&self, _parts: usize) {}

    fn status(&self, _text: String) {}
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
