//! LeRobot datasets, exact video frames and Hub downloads, with no tensors.
//!
//! ```no_run
//! use awr_data::{Dataset, Request};
//!
//! let dataset = Dataset::open("my-dataset")?;
//! let camera = dataset.scene_camera()?;
//! let selection = dataset.select(&Request { cameras: &[camera], ..Request::default() }, &|_| {})?;
//! for episode in selection.episodes {
//!     for image in dataset.frames(camera, episode, (0..episode.len()).step_by(15))? {
//!         let small = image?.lanczos(256, 256);
//!     }
//! }
//! # anyhow::Ok(())
//! ```

mod columns;
mod contain;
mod dataset;
mod digest;
mod files;
mod frames;
pub mod hub;
pub mod limits;
mod rgb;
pub mod table;
mod video;

pub use dataset::Dataset;
pub use dataset::camera::Camera;
pub use dataset::check::{CameraFault, Check};
pub use dataset::episode::{Episode, GlobalIndex};
pub use dataset::identity::Signature;
pub use dataset::open::OpenOptions;
pub use dataset::select::{Request, Selection};
pub use dataset::write::{Excerpt, write_dataset};
pub use digest::Digest;
pub use frames::Frames;
pub use rgb::Image;
pub use video::Video;
