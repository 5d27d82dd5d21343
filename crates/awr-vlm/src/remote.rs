//! Models behind an OpenAI-compatible server or Gemini. No error holds a key.
//!
//! `address` says where a model is, `http` gets a request there, and `openai` and `gemini` are the two APIs.

mod address;
mod api;
mod gemini;
mod http;
mod openai;
mod scorer;
mod settings;

pub use address::{check_name, is_remote};
pub use scorer::{Need, RemoteScorer};
pub use settings::Settings;
