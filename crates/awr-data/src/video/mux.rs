//! The start of an MP4 file (ISO/IEC 14496-12) with one video track, whose samples follow it end to end.

use super::boxes::Name;
use super::mp4::Track;

/// A frame lasts this many ticks, so that 29.97 frames a second is exact too.
const TICKS: u32 = 1000;
/// 1.0, in 16.16 fixed point.
const ONE: u32 = 1 << 16;
const IDENTITY: [u32; 9] = [ONE, 0, 0, 0, ONE, 0, 0, 0, 1 << 30];

/// A sample, in decoding order.
pub(super) struct Entry {
    pub size: u32,
    pub is_key: bool,
    /// Its place in the order shown.
    pub shown: usize,
}

/// `like` gives the codec's settings, the size and the rotation.
pub(super) fn header(like: &Track, samples: &[Entry], fps: f64) -> Vec<u8> {
    let kind = boxed(b"ftyp", &[b"isom", &words([512]), b"isomiso2mp41"]);
    let media_len = 16 + samples.iter().map(|sample| u64::from(sample.size)).sum::<u64>();
    let media = [&words([1])[..], b"mdat", &media_len.to_be_bytes()].concat();
    let len = kind.len() + movie(like, samples, fps, 0).len() + media.len();
    [kind, movie(like, samples, fps, len as u32), media].concat()
}

fn movie(like: &Track, samples: &[Entry], fps: f64, offset: u32) -> Vec<u8> {
    let (count, rate) = (samples.len() as u32, (fps * f64::from(TICKS)).round() as u32);
    let duration = count * TICKS;
    // No frame may be shown before it is decoded, so all are delayed, and an edit takes the delay off again.
    let delay =
        samples.iter().enumerate().map(|(at, sample)| at.saturating_sub(sample.shown)).max().unwrap_or(0);
    let delays = samples.iter().enumerate().flat_map(|(at, it)| [1, (it.shown + delay - at) as u32 * TICKS]);
    let keys =
        Vec::from_iter((1..).zip(samples).filter(|(_, sample)| sample.is_key).map(|(number, _)| number));
    let tables = [
        boxed(b"stsd", &[&like.description]),
        full(b"stts", [1, count, TICKS]),
        full(b"stss", [keys.len() as u32].into_iter().chain(keys)),
        if delay > 0 { full(b"ctts", [count].into_iter().chain(delays)) } else { vec![] },
        full(b"stsc", [1, 1, count, 1]),
        full(b"stsz", [0, count].into_iter().chain(samples.iter().map(|sample| sample.size))),
        full(b"stco", [1, offset]),
    ];
    let in_this_file = boxed(b"dref", &[&words([0, 1]), &boxed(b"url ", &[&words([1])])]);
    let information = [
        boxed(b"vmhd", &[&words([1, 0, 0])]),
        boxed(b"dinf", &[&in_this_file]),
        boxed(b"stbl", &[&tables.concat()]),
    ];
    let media = [
        full(b"mdhd", [0, 0, rate, duration, 0x55c4_0000]),
        boxed(b"hdlr", &[&words([0, 0]), b"vide", &[0; 13]]),
        boxed(b"minf", &[&information.concat()]),
    ];
    let size = words([like.width, like.height].map(|side| side as u32 * ONE));
    let track = [
        boxed(b"tkhd", &[&words([3, 0, 0, 1, 0, duration, 0, 0, 0, 0]), &like.matrix, &size]),
        boxed(b"edts", &[&full(b"elst", [1, duration, delay as u32 * TICKS, ONE])]),
        boxed(b"mdia", &[&media.concat()]),
    ];
    let head =
        [0, 0, rate, duration, ONE, 1 << 24, 0, 0].into_iter().chain(IDENTITY).chain([0, 0, 0, 0, 0, 0, 2]);
    boxed(b"moov", &[&full(b"mvhd", head), &boxed(b"trak", &[&track.concat()])])
}

fn words(values: impl IntoIterator<Item = u32>) -> Vec<u8> {
    values.into_iter().flat_map(u32::to_be_bytes).collect()
}

fn boxed(name: &Name, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&words([8 + body.len() as u32])[..], name, &body].concat()
}

/// A box of version 0, with no flags.
fn full(name: &Name, values: impl IntoIterator<Item = u32>) -> Vec<u8> {
    boxed(name, &[&[0; 4], &words(values)])
}
