//! Every other codec and pixel format, through an `ffmpeg` on the `PATH`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempPath;

use super::mp4::Track;
use crate::rgb::Image;

/// Reading past this many unwanted frames costs about as much as starting ffmpeg again.
const WORTH_A_SEEK: usize = 100;

pub(super) struct Ffmpeg {
    track: Arc<Track>,
    path: PathBuf,
    process: Option<Process>,
}

struct Process {
    child: Child,
    pixels: ChildStdout,
    log: File,
    next_frame: usize,
}

impl Ffmpeg {
    pub fn new(track: Arc<Track>, path: &Path) -> Self {
        Self { track, path: path.into(), process: None }
    }

    /// Frames must be asked for in ascending order.
    pub fn read(&mut self, frame: usize) -> Result<Image> {
        let key = self.track.keys_before(self.track.shown[frame]).next().unwrap_or(0);
        let is_near = |process: &Process| key <= self.track.shown[process.next_frame] + WORTH_A_SEEK;
        let mut process = match self.process.take().filter(is_near) {
            Some(process) => process,
            None => self.start(key, frame)?,
        };
        let (width, height) = (self.track.width, self.track.height);
        let mut rgb = vec![0; width * height * 3];
        while process.next_frame <= frame {
            if process.pixels.read_exact(&mut rgb).is_err() {
                process.log.rewind()?;
                let log = std::io::read_to_string((&process.log).take(1000)).unwrap_or_default();
                bail!("ffmpeg stopped: {}", log.lines().next().unwrap_or("the video ended early"));
            }
            process.next_frame += 1;
        }
        self.process = Some(process);
        Ok(Image { width, height, rgb })
    }

    fn start(&self, key: usize, frame: usize) -> Result<Process> {
        let track = &*self.track;
        let seek = track.samples[key].time as f64 / track.ticks_per_second;
        let first = track.samples[track.shown[frame]].time;
        let log = tempfile::tempfile()?;
        let mut child = Command::new("ffmpeg")
            .args(["-nostdin", "-v", "error", "-xerror", "-threads", "1", "-f", "mov"])
            // With no edits and no shifts, ffmpeg's times are those of our own index.
            .args(["-ignore_editlist", "1", "-noautorotate", "-copyts", "-seek_timestamp", "1"])
            .args(["-noaccurate_seek", "-ss", &seek.max(0.0).to_string(), "-i"])
            .arg(url(&self.path))
            // Retimed to exactly one frame a second, no frame is dropped or doubled to keep a rate.
            .args(["-map", "0:v:0", "-vf", &format!("trim=start_pts={first},setpts=N/TB"), "-r", "1"])
            .args(["-s", &format!("{}x{}", track.width, track.height)])
            .args(["-f", "rawvideo", "-pix_fmt", "rgb24", "-"])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log.try_clone()?)
            .spawn()
            .with_context(|| {
                format!(
                    "no decoder is built in for this kind of `{}` video; install ffmpeg, or re-encode it as \
                     AV1, H.264 or HEVC in yuv420p",
                    track.codec.escape_ascii()
                )
            })?;
        let pixels = child.stdout.take().expect("stdout is piped");
        Ok(Process { child, pixels, log, next_frame: frame })
    }
}

/// Copies the video of another container, such as Matroska or AVI, into a temporary MP4 file.
pub(super) fn remux(path: &Path) -> Result<TempPath> {
    const REMEDY: &str = "it is not an MP4 file; convert it with `ffmpeg -i FILE out.mp4`";
    let copy = tempfile::NamedTempFile::new()?.into_temp_path();
    let mut command = Command::new("ffmpeg");
    command.args([
        "-nostdin",
        "-y",
        "-v",
        "error",
        "-format_whitelist",
        "matroska,avi,mpegts,flv,ogg,ivf,nut",
    ]);
    command
        .args(["-fflags", "+genpts", "-i"])
        .arg(url(path))
        .args(["-map", "0:v:0", "-c", "copy", "-f", "mp4"]);
    let output = command.arg(url(&copy)).output().with_context(|| format!("{REMEDY}, or install ffmpeg"))?;
    ensure!(output.status.success(), REMEDY);
    Ok(copy)
}

/// So that no file's name is taken for a protocol or an option.
fn url(path: &Path) -> OsString {
    OsString::from_iter(["file:".as_ref(), path.as_os_str()])
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
