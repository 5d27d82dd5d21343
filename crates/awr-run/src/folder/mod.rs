//! The run folder, and what it remembers from one command to the next.

mod files;
mod labels;
mod migration;
mod record;
mod settings;
mod videos;

pub use self::{
    files::read_optional,
    labels::Labels,
    record::{Record, Scoring},
    videos::video_id,
};
pub(crate) use self::{
    files::{claim, link_folder, remove, resolve},
    migration::{migrate, recorded_task},
    record::FORMAT_VERSION,
    settings::{Given, Remembered},
    videos::scores_path,
};
