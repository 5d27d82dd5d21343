//! The crate's tests, as one program, so that it is linked once.

mod broken;
mod check;
mod corruption;
mod draft;
mod hub;
mod identity;
mod odd;
mod server;
mod tables;
mod timing;
mod video;
mod writing;

use std::fmt::Debug;

/// Asserts that a text has each of these in it.
#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Asserts that this failed, with each of these in its message.
#[track_caller]
fn assert_fails<T: Debug>(outcome: anyhow::Result<T>, parts: &[&str]) {
    assert_says(&format!("{:#}", outcome.unwrap_err()), parts);
}
