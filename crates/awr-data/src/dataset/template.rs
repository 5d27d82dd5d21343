//! The path templates of `info.json`, such as `data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet`.

use anyhow::{Context, Result, bail, ensure};

use crate::files;

/// Where one episode's rows or video lie.
pub(super) struct Place<'a> {
    pub episode: usize,
    pub chunk: usize,
    pub file: usize,
    pub camera: &'a str,
}

/// Fills a template in. Converters name the variables in many ways, so a name is known by a word in it.
pub(super) fn fill(template: &str, place: &Place) -> Result<String> {
    let mut pieces = template.split('{');
    let mut path = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (variable, text) = piece.split_once('}').context("a `{` is never closed")?;
        let (name, format) = variable.split_once(':').unwrap_or((variable, ""));
        let digits = format.trim_end_matches('d').parse::<u8>().map_or(0, usize::from);
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        let number = |value: usize| format!("{value:0digits$}");
        path += &match () {
            () if has(&["chunk"]) => number(place.chunk),
            () if has(&["file"]) => number(place.file),
            () if name.starts_with("ep") => number(place.episode),
            () if has(&["key", "cam", "video", "image"]) => place.camera.into(),
            () => bail!("`{name}` is none of episode_index, chunk_index, file_index and video_key"),
        };
        path += text;
    }
    let path = path.trim_start_matches("./");
    ensure!(files::is_inside(path), "`{path}` is outside the dataset");
    Ok(path.into())
}
